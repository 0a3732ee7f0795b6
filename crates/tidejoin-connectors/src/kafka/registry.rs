//! The client of a schema registry. One that is down is waited for.

use std::error::Error as _;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::blocking::Client;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tidejoin_formats::excerpt;
use tidejoin_graph::{Failure, Retries};
use tidejoin_operators::{Error, Result};

use super::Registry;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The most schemas that one may refer to, at any depth.
const MOST_REFERENCES: usize = 1_000;

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Registered {
    pub schema: String,
    /// It is left out for Avro.
    pub schema_type: Option<String>,
    references: Option<Vec<Reference>>,
    /// The name and the text of each schema that it refers to, at any depth.
    #[serde(skip)]
    pub imports: Vec<(String, String)>,
}

/// A request that failed: the status, if one came, and what is known of the cause.
struct Refusal(Option<StatusCode>, String);

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|status| write!(f, "{status}: "))?;
        f.write_str(&self.1)
    }
}

impl From<reqwest::Error> for Refusal {
    fn from(error: reqwest::Error) -> Self {
        let cause = std::iter::successors(error.source(), |error| (*error).source()).last();
        Self(None, cause.map_or_else(|| error.to_string(), ToString::to_string))
    }
}

impl Refusal {
    fn judge(&self, is_patient: bool) -> Failure {
        match self.0.map(|status| status.as_u16()) {
            Some(408 | 429 | 500..) => Failure::Temporary,
            None if self.1.contains("certificate") => Failure::Permanent,
            None if is_patient => Failure::Temporary,
            None => Failure::Unanswered,
            Some(_) => Failure::Permanent,
        }
    }
}

pub(super) struct RegistryClient {
    registry: Registry,
    http: Client,
    retries: Retries,
    /// Whether to wait as long for a first answer as for any other.
    is_patient: bool,
    /// Whether it has shown itself to be a registry. Until then, a 404 means that the URL is wrong.
    is_confirmed: AtomicBool,
}

impl RegistryClient {
    pub fn new(registry: &Registry, is_patient: bool) -> Result<Self> {
        let http = Client::builder().timeout(REQUEST_TIMEOUT).build().map_err(Error::failed)?;
        let retries = Retries::new(format!("the schema registry at {}", registry.url));
        Ok(Self {
            registry: registry.clone(),
            http,
            retries,
            is_patient,
            is_confirmed: false.into(),
        })
    }

    /// What messages call it.
    pub fn name(&self) -> String {
        format!("the schema registry at {}", self.registry.url)
    }

    fn send(&self, route: &[&str], body: Option<&Value>) -> Result<Vec<u8>, Refusal> {
        let mut url = self.registry.url.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(route);
        }
        let mut request = match body {
            Some(body) => self
                .http
                .post(url)
                .header("Content-Type", "application/vnd.schemaregistry.v1+json")
                .body(body.to_string()),
            None => self.http.get(url),
        };
        if let Some(given) = &self.registry.user_info {
            let (user, password) = given.0.split_once(':').unwrap_or((&given.0, ""));
            request = request.basic_auth(user, Some(password));
        } else if let Some(token) = &self.registry.token {
            request = request.bearer_auth(&token.0);
        }
        let answer = request.send()?;
        let (status, body) = (answer.status(), answer.bytes()?);
        if status.is_success() {
            self.is_confirmed.store(true, Ordering::Relaxed);
            return Ok(body.into());
        }
        let cause = serde_json::from_slice::<Value>(&body).unwrap_or_default();
        // A registry's own codes have five digits.
        self.is_confirmed.fetch_or(cause["error_code"].as_u64() >= Some(10_000), Ordering::Relaxed);
        let message = cause["message"].as_str().map(|text| format!("{text:.600}"));
        Err(Refusal(
            Some(status),
            message
                .map_or_else(|| excerpt(&body), |text| tidejoin_formats::names::printable(&text)),
        ))
    }

    /// Returns `None` if there is no such thing.
    fn ask<T: DeserializeOwned>(&self, route: &[&str], body: Option<&Value>) -> Result<Option<T>> {
        let name = self.name();
        let send = || match self.send(route, body) {
            // Apicurio also answers so if another process is creating the same subject.
            Err(Refusal(Some(StatusCode::CONFLICT), _)) => {
                std::thread::sleep(Duration::from_secs(1));
                self.send(route, body)
            }
            answer => answer,
        };
        let problem = match self.retries.run(send, |refusal| refusal.judge(self.is_patient)) {
            Ok(answer) => match serde_json::from_slice(&answer) {
                Ok(answer) => return Ok(Some(answer)),
                Err(_) => format!(
                    "{name} gave an answer that a registry would not: {}. Check its URL",
                    excerpt(&answer)
                ),
            },
            Err(Refusal(Some(StatusCode::NOT_FOUND), _))
                if self.is_confirmed.load(Ordering::Relaxed) =>
            {
                return Ok(None);
            }
            Err(Refusal(Some(StatusCode::NOT_FOUND), _)) => {
                format!("{name} answers 404 Not Found. Check its URL")
            }
            Err(Refusal(Some(status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)), _)) => {
                format!(
                    "{name} denies access ({status}). Give the format a 'basic-auth.user-info' of 'user:password' that it accepts"
                )
            }
            Err(Refusal(Some(StatusCode::CONFLICT), cause)) => format!(
                "{name} finds that the table's columns do not fit the earlier schemas of the subject {}: {cause}. Change the columns, or give the format another 'subject'",
                route[1]
            ),
            Err(refusal @ Refusal(Some(_), _)) => format!("{name} answers {refusal}"),
            Err(refusal) => {
                format!("cannot reach {name}: {refusal}. Check that it runs, and its URL")
            }
        };
        Err(Error::failed(problem))
    }

    /// A schema, with all that it refers to.
    fn schema(&self, route: &[&str]) -> Result<Option<Registered>> {
        let Some(mut found) = self.ask::<Registered>(route, None)? else { return Ok(None) };
        let mut wanted = found.references.take().unwrap_or_default();
        while let Some(Reference { name, subject, version }) = wanted.pop() {
            if found.imports.len() >= MOST_REFERENCES {
                return Err(Error::failed(format!(
                    "a schema refers to more than {MOST_REFERENCES} others, which is the limit"
                )));
            } else if found.imports.iter().all(|(known, _)| *known != name) {
                let missing = || {
                    Error::failed(format!(
                        "{} lacks version {version} of {subject}, which a schema refers to. Restore it",
                        self.name()
                    ))
                };
                let import: Registered = self
                    .ask(&["subjects", &subject, "versions", &version.to_string()], None)?
                    .ok_or_else(missing)?;
                wanted.extend(import.references.unwrap_or_default());
                found.imports.push((name, import.schema));
            }
        }
        Ok(Some(found))
    }

    pub fn by_id(&self, id: u32) -> Result<Option<Registered>> {
        self.schema(&["schemas", "ids", &id.to_string()])
    }

    pub fn latest(&self, subject: &str) -> Result<Registered> {
        self.schema(&["subjects", subject, "versions", "latest"])?.ok_or_else(|| {
            Error::invalid(format!("{} has no subject '{subject}'. Give the format its 'subject', or list the table's columns", self.name()))
        })
    }

    /// Registers an Avro schema, unless it is there already, and returns its id.
    pub fn register(&self, subject: &str, schema: &str) -> Result<u32> {
        #[derive(Deserialize)]
        struct Answer {
            id: u32,
        }
        let answer: Option<Answer> =
            self.ask(&["subjects", subject, "versions"], Some(&json!({"schema": schema})))?;
        answer.map(|answer| answer.id).ok_or_else(|| {
            Error::failed(format!("{} does not take the subject {subject}", self.name()))
        })
    }
}
