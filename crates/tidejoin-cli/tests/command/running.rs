//! Processes that run beside a test, and the servers that some tests need.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::{BINARY, Folder, ROOT};

/// Long enough for a debug build on a busy machine.
const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "still waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// It is killed when this is dropped.
pub struct Running {
    pub child: Child,
    lines: Receiver<String>,
    log: PathBuf,
}

impl Folder {
    /// Starts the binary with these words as its arguments, after those that set variables.
    pub fn start(&self, words: &str) -> Running {
        let (variables, arguments): (Vec<_>, Vec<_>) =
            words.split_whitespace().partition(|word| word.starts_with(char::is_uppercase));
        let (file, log) = tempfile::NamedTempFile::new_in(self.path()).unwrap().keep().unwrap();
        let mut command = Command::new(BINARY);
        command
            .args(arguments)
            .envs(variables.iter().filter_map(|variable| variable.split_once('=')));
        let mut child = command
            .current_dir(self.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(file)
            .spawn()
            .unwrap();
        let ((sender, lines), output) = (channel(), BufReader::new(child.stdout.take().unwrap()));
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Running { child, lines, log }
    }

    pub fn is_running(&self, process: u32) -> bool {
        self.shell(&format!("ps -o stat= -p {process}")).stdout.starts_with(['R', 'S', 'D'])
    }

    /// The rows in the committed files of a directory, sorted.
    pub fn committed(&self, directory: &str) -> Vec<String> {
        let names = self
            .path()
            .join(directory)
            .read_dir()
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let texts: Vec<_> = names
            .filter(|name| name.starts_with("part-"))
            .map(|name| self.read(&format!("{directory}/{name}")))
            .collect();
        let mut rows: Vec<_> =
            texts.iter().flat_map(|text| text.lines().skip(1).map(String::from)).collect();
        rows.sort();
        rows
    }
}

impl Running {
    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    pub fn wait_for_log(&self, words: &str) {
        wait_until(words, || {
            let log = self.log();
            assert!(
                log.contains(words) || !log.lines().any(|line| line.starts_with("error: ")),
                "{log}"
            );
            log.contains(words)
        });
    }

    pub fn line(&self) -> String {
        self.lines.recv_timeout(PATIENCE).unwrap_or_else(|_| panic!("no line came: {}", self.log()))
    }

    /// The next lines, in any order.
    pub fn expect(&self, lines: &[&str]) {
        let mut found: Vec<_> = lines.iter().map(|_| self.line()).collect();
        found.sort_by_key(|line| lines.iter().position(|wanted| wanted == line));
        assert_eq!(found, lines);
    }

    pub fn expect_silence(&self) {
        assert_eq!(self.lines.recv_timeout(Duration::from_millis(400)).ok(), None);
    }

    pub fn signal(&self, name: &str) {
        signal(self.child.id(), name);
    }

    #[track_caller]
    pub fn assert_exits(&mut self, status: i32, words: &str) {
        let start = Instant::now();
        wait_until("the process to end", || {
            start.elapsed() > PATIENCE - Duration::from_secs(1)
                || self.child.try_wait().unwrap().is_some()
        });
        let (found, log) =
            (self.child.try_wait().unwrap().and_then(|exit| exit.code()), self.log());
        assert!(
            found == Some(status) && log.contains(words) && !log.contains("panicked"),
            "{found:?}: {log}"
        );
    }
}

pub fn signal(process: u32, name: &str) {
    assert!(
        Command::new("bash")
            .args(["-c", &format!("kill -{name} {process}")])
            .status()
            .unwrap()
            .success()
    );
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// A server on loopback, run by one of the scripts. It is stopped when this is dropped.
pub struct Server {
    script: PathBuf,
    folder: TempDir,
    pub address: String,
}

impl Server {
    /// Starts one with the script of its name.
    pub fn start(name: &str) -> Self {
        let mut server = Self {
            script: Path::new(ROOT).join("scripts").join(name),
            folder: TempDir::new().unwrap(),
            address: String::new(),
        };
        server.address = server.call(&["start"]);
        server
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Runs a command of the script, and returns what it prints.
    pub fn call(&self, words: &[&str]) -> String {
        let output = Command::new(&self.script)
            .arg(words[0])
            .arg(self.path())
            .args(&words[1..])
            .output()
            .unwrap();
        assert!(
            output.status.success() || std::thread::panicking(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap().trim().into()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.call(&["stop"]);
    }
}

#[test]
fn a_group_is_written_once_unless_more_may_come() {
    let rows = (0..60_000).map(|at| format!("{},{}\n", at % 20, at / 100));
    let folder = Folder::with(&[("t.csv", &format!("k,at\n{}", rows.collect::<String>()))]);
    let columns = "k INT, at BIGINT, ts AS TO_TIMESTAMP_LTZ(at, 0), WATERMARK FOR ts AS ts";
    let lines = |query: &str, flags: &str| {
        folder.write("job.sql", crate::table("t", columns, "t.csv", "") + query);
        let printed = folder.output(&format!("rm -rf state; tidejoin run job.sql {flags}"));
        (printed.lines().count() - 1, printed.lines().filter(|line| line.ends_with(",-1")).count())
    };
    assert_eq!(lines("SELECT k, count(*) FROM t GROUP BY k", ""), (20, 0));
    assert_eq!(
        lines("SELECT n, count(*) FROM (SELECT count(*) AS n FROM t GROUP BY k) GROUP BY n", ""),
        (1, 0)
    );
    assert_eq!(lines("SELECT ts, count(*) FROM t GROUP BY ts", "--state state"), (600, 0));
    assert_ne!(lines("SELECT k, count(*) FROM t GROUP BY k", "--state state").1, 0);
}
