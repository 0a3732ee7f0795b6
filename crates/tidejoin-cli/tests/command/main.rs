//! The binary, as its users run it.
#![allow(clippy::unwrap_used)]

mod changing;
mod directories;
mod docs;
mod files;
mod inferred;
mod join;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "kafka")]
mod kafka_faults;
mod keys;
mod live;
mod lookups;
mod memory;
mod nearby;
mod panes;
mod python;
mod query;
mod recovery;
mod released;
mod remedies;
mod running;
mod s3;
mod stopping;
mod times;
mod types;
mod upgrade;
mod watch;
mod why;

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_tidejoin");
const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// A folder in which commands run.
struct Folder(TempDir);

struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

/// The first line, and then the others in order.
fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.iter_mut().skip(1).for_each(|line| *line = line.trim_end());
    lines.get_mut(1..).unwrap_or_default().sort_unstable();
    lines
}

/// Declares a table of files.
fn table(name: &str, columns: &str, path: &str, options: &str) -> String {
    format!(
        "CREATE TABLE {name} ({columns}) WITH ('connector' = 'filesystem', 'path' = '{path}'{options});"
    )
}

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        files.iter().for_each(|(name, text)| folder.write(name, text));
        folder
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path().join(name).parent().unwrap()).unwrap();
        std::fs::write(self.path().join(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path().join(name)).unwrap()
    }

    /// Runs a line of shell in which `tidejoin` is the binary under test.
    fn shell(&self, line: &str) -> Outcome {
        let script = format!("set -o pipefail; tidejoin() {{ \"$TIDEJOIN\" \"$@\"; }}; {line}");
        let output = Command::new("bash")
            .args(["-ec", &script])
            .env("TIDEJOIN", BINARY)
            .current_dir(self.path())
            .output()
            .unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!stderr.contains("panicked"), "{stderr}");
        Outcome { status: output.status.code().unwrap(), stdout, stderr }
    }

    /// What a command that must succeed prints.
    fn output(&self, line: &str) -> String {
        let outcome = self.shell(line);
        assert_eq!(outcome.status, 0, "{line}: {}", outcome.stderr);
        outcome.stdout
    }

    /// Runs a script in the interpreter that the tests of Python operators use, which has pyarrow.
    fn python(&self, script: &str) -> String {
        let start = "from datetime import *\nimport pyarrow as pa, pyarrow.parquet as pq";
        self.write("script.py", format!("{start}\n{script}"));
        self.output("\"${TIDEJOIN_PYTHON:-python3}\" script.py")
    }

    /// Runs a job that must succeed.
    fn job(&self, sql: &str) -> Outcome {
        self.write("job.sql", sql);
        let outcome = self.shell("tidejoin run job.sql");
        assert_eq!(outcome.status, 0, "{sql}: {}", outcome.stderr);
        outcome
    }

    fn assert_fails(&self, line: &str, status: i32, words: &[&str]) {
        let outcome = self.shell(line);
        assert_eq!(outcome.status, status, "{line}: {}", outcome.stderr);
        assert!(
            words.iter().all(|word| outcome.stderr.contains(word)),
            "{line}: {}",
            outcome.stderr
        );
    }

    fn sql(&self, query: &str, flags: &str) -> String {
        self.write("query", query);
        self.output(&format!("tidejoin sql \"$(cat query)\" {flags}"))
    }
}
