//! A table in PostgreSQL, to look rows up in or to write to. Its options are known to every build; only
//! the client needs the feature `postgres`.
//!
//! No value is ever part of a statement. Names are looked up in the catalog as parameters, and statements
//! use them only as the server itself has quoted them.

#[cfg(feature = "postgres")]
mod catalog;
#[cfg(feature = "postgres")]
mod connection;
#[cfg(feature = "postgres")]
mod copy_text;
#[cfg(feature = "postgres")]
mod load;
#[cfg(feature = "postgres")]
mod sink;
#[cfg(feature = "postgres")]
mod source;

use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use tidejoin_columnar::Zone;
use tidejoin_formats::suggestion;
use tidejoin_operators::{Error, Result};
use url::Url;

use crate::Secret;

/// How a connection is encrypted, as `sslmode` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Encryption {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: [(&str, Encryption); 6] = [
    ("disable", Encryption::Disable),
    ("allow", Encryption::Prefer),
    ("prefer", Encryption::Prefer),
    ("require", Encryption::Require),
    ("verify-ca", Encryption::VerifyCa),
    ("verify-full", Encryption::VerifyFull),
];

const PARAMETERS: [&str; 6] =
    ["user", "password", "ssl", "sslmode", "sslrootcert", "currentSchema"];
/// Parameters that only tune Java's driver.
const IGNORED: [&str; 7] = [
    "ApplicationName",
    "connectTimeout",
    "prepareThreshold",
    "reWriteBatchedInserts",
    "socketTimeout",
    "stringtype",
    "tcpKeepAlive",
];

/// A table in PostgreSQL.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "postgres"), expect(dead_code))]
pub struct Postgres {
    host: String,
    port: u16,
    database: String,
    /// If there is none, it is that of the process.
    pub user: Option<String>,
    /// The user's password.
    pub password: Option<Secret>,
    encryption: Encryption,
    /// The certificates to trust, in place of the system's.
    root_certificates: Option<PathBuf>,
    search_path: Option<String>,
    /// The table's name, with or without its schema.
    pub table: String,
    /// The columns of the primary key, if rows are upserted.
    pub key: Vec<String>,
    /// The job's zone, which is that of the session too.
    pub zone: Zone,
}

impl Postgres {
    /// The key in the metadata of a column that is read as text, though it holds numbers.
    pub const HAS_NUMBERS: &str = "numeric";

    /// A table in the database at a JDBC URL. No error shows the URL, which may hold a password.
    pub fn at(url: &str, table: &str) -> Result<Self> {
        let url = Url::parse(url.strip_prefix("jdbc:").unwrap_or(url)).ok();
        let url =
            url.filter(|url| ["postgresql", "postgres"].contains(&url.scheme()) && url.has_host());
        let url = url.ok_or_else(|| {
            Error::invalid(
                "only PostgreSQL is supported. Write jdbc:postgresql://HOST:5432/DATABASE",
            )
        })?;
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut own = Self {
            host: decode(url.host_str().unwrap_or_default().trim_matches(['[', ']'])),
            port: url.port().unwrap_or(5432),
            database: decode(url.path().trim_start_matches('/')),
            user: Some(decode(url.username())).filter(|user| !user.is_empty()),
            password: url.password().map(decode).map(Secret),
            encryption: Encryption::Prefer,
            root_certificates: None,
            search_path: None,
            table: table.into(),
            key: Vec::new(),
            zone: Zone::default(),
        };
        let mut mode = None;
        for (name, value) in url.query_pairs() {
            match &*name {
                "user" => own.user = Some(value.into()),
                "password" => own.password = Some(Secret(value.into())),
                "ssl" if value != "false" => own.encryption = Encryption::VerifyFull,
                "sslmode" => {
                    let unknown = || {
                        Error::invalid(format!(
                            "that sslmode is not known. {}",
                            suggestion(&value, &MODES.map(|(name, _)| name))
                        ))
                    };
                    mode =
                        Some(MODES.iter().find(|(name, _)| *name == value).ok_or_else(unknown)?.1);
                }
                "sslrootcert" => {
                    own.root_certificates = (value != "system").then(|| PathBuf::from(&*value))
                }
                "currentSchema" => own.search_path = Some(value.into()),
                known if known == "ssl" || IGNORED.contains(&known) => {}
                // It may be the rest of a password that has an & in it.
                _ => {
                    return Err(Error::invalid(format!(
                        "it has a parameter that is not supported. There are: {}",
                        PARAMETERS.join(", ")
                    )));
                }
            }
        }
        Ok(Self { encryption: mode.unwrap_or(own.encryption), ..own })
    }

    /// Where the table is, in one spelling, as far as that can be told without the server.
    pub fn address(&self) -> String {
        let Self { host, port, database, table, search_path, .. } = self;
        let schema =
            search_path.as_ref().and_then(|path| path.split(',').next()).unwrap_or("public");
        let table = if table.contains('.') { table.clone() } else { format!("{schema}.{table}") };
        format!("{} at {host}:{port}/{database}", table.replace('"', "").to_lowercase())
    }
}

#[cfg(not(feature = "postgres"))]
mod absent {
    use std::sync::Arc;

    use arrow::datatypes::{Field, SchemaRef};
    use tidejoin_formats::Decoder;
    use tidejoin_graph::{Connector, Sink, SinkCounters};
    use tidejoin_operators::{Error, Result};

    const ABSENT: &str = "this build has no PostgreSQL. Build it with the feature postgres";

    impl super::Postgres {
        /// Fails, since this build has no PostgreSQL.
        pub fn columns(&self) -> Result<Vec<Field>> {
            Err(Error::invalid(ABSENT))
        }

        /// Fails, since this build has no PostgreSQL.
        pub fn source(&self, _: Arc<Decoder>, _: bool) -> Result<Arc<dyn Connector>> {
            Err(Error::invalid(ABSENT))
        }

        /// Fails, since this build has no PostgreSQL.
        pub fn sink(
            &self,
            _: &str,
            _: SchemaRef,
            _: bool,
            _: Arc<SinkCounters>,
        ) -> Result<Arc<dyn Sink>> {
            Err(Error::invalid(ABSENT))
        }
    }
}
