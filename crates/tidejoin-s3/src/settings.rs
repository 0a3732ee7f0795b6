//! Opens a bucket, with the settings in the environment and in the profile that it names.

use std::sync::Arc;

use object_store::ObjectStore;
use object_store::multipart::MultipartStore;
use tidejoin_operators::{Error, Result};

pub(crate) trait Store: ObjectStore + MultipartStore {}

impl<T: ObjectStore + MultipartStore> Store for T {}

#[cfg(feature = "client")]
mod profile {
    use std::path::PathBuf;

    use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
    use tidejoin_operators::{Error, Result};

    /// The settings of a profile in one of AWS's two files.
    fn section(variable: &str, file: &str, name: &str) -> Result<Option<ini::Properties>> {
        let usual = || Some(std::env::home_dir()?.join(".aws").join(file));
        let Some(path) = std::env::var_os(variable)
            .map(PathBuf::from)
            .or_else(usual)
            .filter(|path| path.exists())
        else {
            return Ok(None);
        };
        let sections = ini::Ini::load_from_file_noescape(&path);
        Ok(sections.map_err(|error| Error::invalid(error).at(path.display()))?.delete(Some(name)))
    }

    /// Fills in the settings that the environment lacks from the profile named by `AWS_PROFILE`.
    pub fn apply(mut builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
        let Some(name) = std::env::var("AWS_PROFILE").ok().filter(|name| !name.is_empty()) else {
            return Ok(builder);
        };
        let heading = if name == "default" { name.clone() } else { format!("profile {name}") };
        let sections = [
            section("AWS_SHARED_CREDENTIALS_FILE", "credentials", &name)?,
            section("AWS_CONFIG_FILE", "config", &heading)?,
        ];
        let get =
            |setting: &str| sections.iter().flatten().find_map(|section| section.get(setting));
        let mut wanted = vec![("region", Key::Region), ("endpoint_url", Key::Endpoint)];
        if builder.get_config_value(&Key::AccessKeyId).is_none() {
            if get("aws_access_key_id").is_none() || get("role_arn").is_some() {
                return Err(Error::invalid(format!(
                    "AWS_PROFILE names '{name}', which has no keys of its own in ~/.aws. Put its \
                     credentials into the environment with: eval \"$(aws configure export-credentials --format env)\""
                )));
            }
            wanted.extend([
                ("aws_access_key_id", Key::AccessKeyId),
                ("aws_secret_access_key", Key::SecretAccessKey),
                ("aws_session_token", Key::Token),
            ]);
        }
        for (setting, key) in wanted {
            if let Some(value) = get(setting).filter(|_| builder.get_config_value(&key).is_none()) {
                builder = builder.with_config(key, value);
            }
        }
        Ok(builder)
    }
}

#[cfg(feature = "client")]
pub(crate) fn open(bucket: &str) -> Result<Arc<dyn Store>> {
    // We retry ourselves: `object_store` would skip conditional writes, and cannot be interrupted.
    let retry = object_store::RetryConfig { max_retries: 0, ..Default::default() };
    let builder = profile::apply(object_store::aws::AmazonS3Builder::from_env())?;
    Ok(Arc::new(
        builder.with_bucket_name(bucket).with_retry(retry).build().map_err(Error::invalid)?,
    ))
}

#[cfg(not(feature = "client"))]
pub(crate) fn open(_bucket: &str) -> Result<Arc<dyn Store>> {
    Err(Error::invalid("this build has no S3. Build it with the feature s3"))
}
