//! How the key or the value of a message is written, as plain data.

use tidejoin_formats::protobuf::MessageType;
use tidejoin_operators::{Error, Result};
use url::Url;

use crate::Secret;

/// How some columns are written as the key or the value of a message.
#[derive(Clone, Debug, Default)]
pub enum MessageFormat {
    /// As a JSON object.
    #[default]
    Json,
    /// As a line of CSV.
    Csv,
    /// The bytes or the text of a single column.
    Raw,
    /// As an Avro datum, whose schema is derived from the columns.
    Avro,
    /// As an Avro datum, after the id of its schema in a registry.
    AvroConfluent(Registry),
    /// As a Protobuf message.
    Protobuf(MessageType),
    /// As a Protobuf message, after the id of its schema in a registry. It is only read.
    ProtobufConfluent(Registry),
}

impl MessageFormat {
    /// Whether a message that is blank holds no row.
    pub fn is_text(&self) -> bool {
        matches!(self, Self::Json | Self::Csv)
    }

    /// Whether a message can take a field that the table does not declare.
    pub fn is_open_ended(&self) -> bool {
        matches!(self, Self::Json | Self::AvroConfluent(_))
    }
}

/// A schema registry with Confluent's REST interface.
#[derive(Clone, Debug)]
pub struct Registry {
    /// It holds no credentials.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code))]
    pub(super) url: Url,
    /// The subject to register under and to infer from, if not the usual one of the topic.
    pub subject: Option<String>,
    /// A user and a password, with a colon between them.
    pub user_info: Option<Secret>,
    /// A bearer token.
    pub token: Option<Secret>,
}

impl Registry {
    /// The registry at a URL, which may hold a user and a password.
    pub fn at(url: &str) -> Result<Self> {
        let mut url = Url::parse(url)
            .ok()
            .filter(|url| {
                ["http", "https"].contains(&url.scheme()) && !url.as_str().contains(",http")
            })
            .ok_or_else(|| Error::invalid("give one URL, such as http://localhost:8081"))?;
        let given = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let user_info = (given != ":").then(|| {
            Secret(percent_encoding::percent_decode_str(&given).decode_utf8_lossy().into())
        });
        let _ = (url.set_username(""), url.set_password(None));
        Ok(Self { url, subject: None, user_info, token: None })
    }
}
