//! This side needs only POSIX, so it runs on Linux too.

use std::{os::unix::net::UnixStream, thread, time::Duration};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    time::timeout,
};
use warden_model::{Grant, Secret};

use super::*;
use crate::User;

const PATIENCE: Duration = Duration::from_secs(60);

/// Here a server's name is a script. One that starts with `#` has a sandbox.
fn executor() -> (Executor, UnixStream) {
    let launch = |script: &str| {
        Ok(Launch {
            program: "sh".into(),
            args: vec!["-c".to_owned(), script.to_owned()],
            env: [("GIVEN".to_owned(), Secret::new("given"))].into(),
            cwd: "/".into(),
            user: Some(User { uid: 65534, gid: 65534 }),
            sandbox: if script.starts_with('#') { Sandbox::Confined(Allowlist::default()) } else { Sandbox::None },
            protected: Protected::default(),
        })
    };
    let (ours, theirs) = UnixStream::pair().unwrap();
    let executors_end = theirs.try_clone().unwrap();
    thread::spawn(move || serve(theirs, launch));
    (Executor::new(ours).unwrap(), executors_end)
}

#[tokio::test]
async fn only_a_server_with_no_sandbox_starts() {
    let (executor, executors_end) = executor();
    let script = "read -r line; touch $HOME/file; echo $line $GIVEN $CARGO $(id -u) $(ls $TMPDIR)";
    let refusal = executor.start(&format!("#\n{script}"), &Grant::default()).await.unwrap_err();
    assert!(refusal.to_string().starts_with("a sandbox needs Linux"), "{refusal}");

    let (mut process, mut output) = (executor.start(script, &Grant::default()).await.unwrap(), String::new());
    process.stdin.write_all(b"hello\n").await.unwrap();
    timeout(PATIENCE, process.stdout.read_to_string(&mut output)).await.unwrap().unwrap();
    assert_eq!(output, "hello given 65534 file\n", "it needs root");

    executors_end.shutdown(std::net::Shutdown::Both).unwrap();
    timeout(PATIENCE, executor.closed()).await.unwrap();
    assert!(matches!(executor.check(script).await, Err(Error::Gone)));
}

#[tokio::test]
async fn a_servers_children_end_with_it_or_with_its_lease() {
    let (executor, _) = executor();
    let stubborn = "trap 'echo term' TERM; (trap '' TERM; echo ready; sleep 600) & read -r line || sleep 600";
    for (ending, last_words) in [("exit", ""), ("kill", ""), ("drop", "term\n")] {
        let Process { mut stdin, stdout, lease, stderr: _open, .. } =
            executor.start(stubborn, &Grant::default()).await.unwrap();
        let (mut stdout, mut output) = (BufReader::new(stdout), String::new());
        timeout(PATIENCE, stdout.read_line(&mut output)).await.unwrap().unwrap();
        match ending {
            "exit" => stdin.write_all(b"\n").await.unwrap(),
            "kill" => lease.kill(),
            _ => drop(lease),
        }
        timeout(PATIENCE, stdout.read_to_string(&mut output)).await.unwrap().unwrap();
        assert_eq!(output, format!("ready\n{last_words}"), "{ending}");
    }
}
