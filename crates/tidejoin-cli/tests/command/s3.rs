//! Checkpoints on a real S3 server, and behind a proxy that fails as the service can.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use crate::recovery::paced;
use crate::running::{Server, wait_until};

#[derive(Default)]
struct Faults {
    is_down: AtomicBool,
    /// Of the conditional writes, three of every five fail, each in another way.
    creations: AtomicUsize,
}

fn serve(client: TcpStream, server: &str, faults: &Faults) -> std::io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(&client), String::new());
    while reader.read_line(&mut head)? > 2 {}
    let lower = head.to_lowercase();
    let length = lower.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let refuse = |status| {
        write!(&client, "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
    };
    let fault = lower
        .contains("if-none-match")
        .then(|| faults.creations.fetch_add(1, Ordering::Relaxed) % 5);
    if faults.is_down.load(Ordering::Relaxed) {
        return refuse("503 Slow Down");
    } else if fault == Some(0) {
        return refuse("409 Conflict");
    }
    let (mut server, mut answer) = (TcpStream::connect(server)?, Vec::new());
    server.write_all(
        &[head.trim_end().as_bytes(), b"\r\nConnection: close\r\n\r\n", &body].concat(),
    )?;
    server.read_to_end(&mut answer)?;
    match fault {
        Some(1) => Ok(()),
        Some(3) => refuse("500 Internal Server Error"),
        _ => (&client).write_all(&answer),
    }
}

fn rides_out_failures_with_the_keys_of_a_profile(server: &Server) {
    let (listener, faults) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Faults>::default());
    let (address, shared) = (listener.local_addr().unwrap(), Arc::clone(&faults));
    let server = server.address.trim_start_matches("http://").to_owned();
    std::thread::spawn(move || {
        // A client may open a connection and leave it idle, which must not hold up the others.
        std::thread::scope(|scope| {
            for client in listener.incoming().flatten() {
                scope.spawn(|| serve(client, &server, &shared));
            }
        })
    });
    let (folder, rows) = paced();
    folder.write(
        "credentials",
        "[jobs]\naws_access_key_id = tidejoin\naws_secret_access_key = test-only-secret\n",
    );
    folder.write(
        "config",
        format!("[profile jobs]\nregion = us-east-1\nendpoint_url = http://{address}\n"),
    );
    let run = "AWS_ALLOW_HTTP=true AWS_SHARED_CREDENTIALS_FILE=credentials AWS_CONFIG_FILE=config AWS_PROFILE=jobs \
               run job.sql --state s3://checkpoints/flaky --checkpoint-interval 50ms";
    folder.start(&run.replace("=jobs", "=other")).assert_exits(2, "'other', which has no keys");
    let mut running = folder.start(run);
    wait_until("a commit", || {
        assert!(running.child.try_wait().unwrap().is_none(), "{}", running.log());
        !folder.committed("pairs").is_empty()
    });
    faults.is_down.store(true, Ordering::Relaxed);
    running.wait_for_log("waits 5 minutes");
    running.signal("TERM");
    running.assert_exits(1, "503");
    let mut running = folder.start(run);
    std::thread::sleep(Duration::from_secs(6));
    faults.is_down.store(false, Ordering::Relaxed);
    running.assert_exits(0, "resuming");
    assert_eq!(folder.committed("pairs"), rows);
    assert!(faults.creations.load(Ordering::Relaxed) > 10);
}

#[test]
#[ignore = "needs an S3 server; scripts/test runs it if it can"]
fn checkpoints_on_s3_resume_and_a_new_run_fences_the_old() {
    let server = Server::start("s3");
    let (folder, rows) = paced();
    let run = format!(
        "AWS_ENDPOINT={} AWS_ALLOW_HTTP=true AWS_REGION=us-east-1 AWS_ACCESS_KEY_ID=tidejoin AWS_SECRET_ACCESS_KEY=test-only-secret \
         run job.sql --state s3://checkpoints/one/job --checkpoint-interval 50ms",
        server.address
    );
    folder
        .start(&run.replace("test-only-secret", "wrong"))
        .assert_exits(1, "cannot read a checkpoint in s3://checkpoints/one/job");
    let killed = folder.start(&format!("{run} --workers 1"));
    folder.wait_for_more_rows();
    drop(killed);
    let mut old = folder.start(&format!("{run} --workers 3"));
    old.wait_for_log("resuming");
    folder.wait_for_more_rows();
    old.signal("STOP");
    folder.start(&format!("{run} --processes 2")).assert_exits(0, "resuming");
    old.signal("CONT");
    old.assert_exits(1, "");
    assert_eq!(folder.committed("pairs"), rows);
    rides_out_failures_with_the_keys_of_a_profile(&server);
}
