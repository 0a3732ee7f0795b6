//! The examples that the binary carries. Each is a folder with a `job.sql` and its data.

use include_dir::{Dir, include_dir};
use tempfile::TempDir;
use tidejoin_operators::{Error, Result};

static EXAMPLES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/examples-data");

/// Each example's name, and the first line of its job.
pub fn list() -> String {
    let lines = EXAMPLES.dirs().filter_map(|example| {
        let job = example.get_file(example.path().join("job.sql"))?.contents_utf8()?;
        Some(format!(
            "{:<18}{}\n",
            example.path().display(),
            job.lines().next()?.trim_start_matches("-- ")
        ))
    });
    lines.collect()
}

/// Writes an example's files to a folder that lasts as long as the returned value.
pub fn unpack(name: &str) -> Result<TempDir> {
    let unknown = || {
        Error::invalid(format!("there is no example '{name}'. There are:\n{}", list().trim_end()))
    };
    let example = EXAMPLES
        .get_dir(name)
        .filter(|_| EXAMPLES.contains(format!("{name}/job.sql")))
        .ok_or_else(unknown)?;
    let folder = TempDir::new().map_err(Error::failed)?;
    for file in example.files() {
        let path = folder.path().join(file.path().file_name().unwrap_or_default());
        std::fs::write(path, file.contents()).map_err(Error::failed)?;
    }
    Ok(folder)
}
