//! Connects to PostgreSQL, and does so again when the connection is lost.

use std::error::Error as _;
use std::fmt;
use std::time::Duration;

use native_tls::{Certificate, TlsConnector};
use postgres::config::SslMode;
use postgres::{Client, Config};
use postgres_native_tls::MakeTlsConnector;
use tidejoin_formats::names::printable;
use tidejoin_graph::{Failure, Retries};
use tidejoin_operators::{Error, Result};

use super::{Encryption, Postgres};

/// How long a server may be silent before its connection counts as lost, and how long the server keeps
/// the locks of a job that is frozen.
const SILENCE: Duration = Duration::from_secs(60);

/// Why some work on the database failed.
pub(super) enum Trouble {
    Database(postgres::Error),
    /// Another try would fail too, or must not be made.
    Final(Error),
}

impl From<postgres::Error> for Trouble {
    fn from(error: postgres::Error) -> Self {
        Self::Database(error)
    }
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Final(error) => error.fmt(f),
            Self::Database(error) => match (error.as_db_error(), error.source()) {
                (Some(own), _) => f.write_str(&printable(own.message())),
                (None, Some(cause)) => write!(f, "{error}: {cause}"),
                (None, None) => error.fmt(f),
            },
        }
    }
}

impl Trouble {
    fn judge(&self) -> Failure {
        let Self::Database(error) = self else { return Failure::Permanent };
        // A server that stops during the TLS handshake gives an error of TLS.
        let mut causes = std::iter::successors(error.source(), |cause| (*cause).source());
        let is_lost = error.is_closed()
            || causes.any(|cause| {
                cause.is::<std::io::Error>()
                    || cause.to_string().to_lowercase().contains("unexpected eof")
            })
            || error.to_string().contains("timeout");
        match error.code().map(|state| state.code()) {
            // The classes of lost connections, deadlocks, lacking resources and shutdowns, and then a standby
            // after a failover, and a transaction that was idle for too long.
            Some(code)
                if ["08", "40", "53", "57P", "25006", "25P03"]
                    .iter()
                    .any(|start| code.starts_with(start)) =>
            {
                Failure::Temporary
            }
            None if is_lost => Failure::Unanswered,
            _ => Failure::Permanent,
        }
    }
}

pub(super) struct Connection {
    pub postgres: Postgres,
    client: Option<Client>,
    retries: Retries,
}

impl Postgres {
    fn server(&self) -> String {
        format!("PostgreSQL at {}:{}", self.host, self.port)
    }

    fn tls(&self) -> Result<MakeTlsConnector> {
        let mut builder = TlsConnector::builder();
        if let Some(path) = &self.root_certificates {
            let at_file = |error: &dyn ToString| {
                Error::invalid(error.to_string()).at(format_args!("sslrootcert {}", path.display()))
            };
            let text = std::fs::read(path).map_err(|error| at_file(&error))?;
            for certificate in
                Certificate::stack_from_pem(&text).map_err(|error| at_file(&error))?
            {
                builder.add_root_certificate(certificate).disable_built_in_roots(true);
            }
        }
        // As in libpq, a root certificate is checked whenever one is given.
        builder.danger_accept_invalid_certs(
            self.encryption < Encryption::VerifyCa && self.root_certificates.is_none(),
        );
        builder.danger_accept_invalid_hostnames(self.encryption < Encryption::VerifyFull);
        builder.build().map(MakeTlsConnector::new).map_err(Error::failed)
    }

    fn connect(&self) -> Result<Client, Trouble> {
        let mut config = Config::new();
        config.host(&self.host).port(self.port).dbname(&self.database).application_name("tidejoin");
        config.connect_timeout(SILENCE / 12).tcp_user_timeout(SILENCE).keepalives_idle(SILENCE / 2);
        config.ssl_mode(match self.encryption {
            Encryption::Disable => SslMode::Disable,
            Encryption::Prefer => SslMode::Prefer,
            _ => SslMode::Require,
        });
        if let Some(user) = &self.user {
            config.user(user);
        }
        if let Some(password) =
            self.password.clone().map(|secret| secret.0).or(std::env::var("PGPASSWORD").ok())
        {
            config.password(password);
        }
        let mut client = config.connect(self.tls()?)?;
        // The server would take a bare offset for one west of Greenwich.
        let zone = self.zone.name();
        let zone = if zone.starts_with(['+', '-']) {
            format!("INTERVAL '{zone}'")
        } else {
            zone.to_string()
        };
        client.execute(
            "SELECT set_config('TimeZone', $3, false), set_config('extra_float_digits', '3', false),
                set_config('array_nulls', 'on', false),
                set_config('search_path', coalesce($1, current_setting('search_path')), false),
                set_config('idle_in_transaction_session_timeout', $2, false)",
            &[&self.search_path, &SILENCE.as_millis().to_string(), &zone],
        )?;
        Ok(client)
    }
}

impl Connection {
    /// It connects when it is first used.
    pub fn new(postgres: &Postgres) -> Self {
        Self { postgres: postgres.clone(), client: None, retries: Retries::new(postgres.server()) }
    }

    /// Does some work, and does it all again on a new connection if that may help.
    pub fn run<T>(&mut self, mut work: impl FnMut(&mut Client) -> Result<T, Trouble>) -> Result<T> {
        let attempt = || {
            let mut client = self.client.take().map_or_else(|| self.postgres.connect(), Ok)?;
            work(&mut client).inspect(|_| self.client = Some(client))
        };
        self.retries.run(attempt, Trouble::judge).map_err(|trouble| {
            let (server, text) = (self.postgres.server(), trouble.to_string());
            let remedy = match &trouble {
                Trouble::Final(error) => return error.clone(),
                _ if trouble.judge() == Failure::Unanswered => {
                    ". Check that it runs, and the table's 'url'"
                }
                _ if text.contains("password") => ". Check the table's 'username' and 'password'",
                _ if text.contains("TLS") => ". Check sslmode and sslrootcert in the table's 'url'",
                _ => "",
            };
            Error::failed(format!("{server}: {text}{remedy}"))
        })
    }

    /// The client as the last work left it, for what cannot be done again.
    pub fn into_client(self) -> Option<Client> {
        self.client
    }
}
