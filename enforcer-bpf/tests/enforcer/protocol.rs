use std::{fs, os::unix::net::UnixStream, sync::Arc, time::Duration};

use rustix::{
    fs::{CWD, Mode},
    process::{Resource, Rlimit, Signal, getrlimit, setrlimit},
};
use tokio::task::JoinSet;
use warden_enforcer::{Error, Executor};
use warden_model::{Allowlist, Grant, Network, Sandbox};

use crate::rig::{NOBODY, ROOT, Rig, confined, eventually, open_folder, patiently, signal};

#[tokio::test]
async fn a_refusal_reaches_the_gateway_and_the_executor_keeps_serving() {
    let rig = Rig::new(ROOT);
    for (name, reason) in [("stranger", "unknown server"), ("", "unknown server"), (&"x".repeat(20_000), "16384 bytes")]
    {
        let refusal = patiently(rig.executor().start(name, &Grant::default())).await.unwrap_err();
        assert!(matches!(&refusal, Error::Refused(text) if text.contains(reason)), "{refusal}");
    }
    rig.tool(Sandbox::None).await.attempt("pid").await.unwrap();
}

#[tokio::test]
async fn a_slow_start_holds_up_no_other() {
    let rig = Rig::new(ROOT);
    let fifo = rig.path("fifo");
    rustix::fs::mkfifoat(CWD, &fifo, Mode::RWXU).unwrap();
    let slow = format!("wait for {}", fifo.display());
    let nothing = Grant::default();
    let (slow, ()) = tokio::join!(biased; patiently(rig.executor().start(&slow, &nothing)), async {
        rig.tool(confined(Network::None)).await.attempt("pid").await.unwrap();
        fs::write(&fifo, "released").unwrap();
    });
    assert_eq!(slow.unwrap_err().to_string(), "released");
}

#[tokio::test]
async fn a_sidecar_serves_only_its_user() {
    for (allowed, served) in [(ROOT, true), (NOBODY, false)] {
        let folder = open_folder();
        let socket = folder.path().join("executor.sock");
        // As a killed sidecar leaves it.
        rustix::fs::mknodat(CWD, &socket, rustix::fs::FileType::Socket, Mode::RWXU, 0).unwrap();
        let mut rig = Rig::with_role(ROOT, &["listen", socket.to_str().unwrap(), &allowed.to_string()]);
        eventually(|| UnixStream::connect(&socket).is_ok());

        rig.executor = Some(Executor::new(UnixStream::connect(&socket).unwrap()).unwrap());
        match rig.start(confined(Network::None), None).await {
            Ok(mut tool) => assert!(served && tool.attempt("pid").await.is_ok()),
            Err(error) => assert!(!served && matches!(error, Error::Gone), "{error}"),
        }
        signal(rig.process.id(), Signal::TERM);
        rig.expect_clean_exit();
        assert!(!socket.exists());
    }
}

#[tokio::test]
async fn a_lease_beyond_the_cap_is_refused_until_others_end() {
    const CAP: usize = 4096;
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let mut rig = Rig::new(ROOT);
    let (executor, fifo) = (Arc::new(rig.executor.take().unwrap()), rig.path("fifo"));
    rustix::fs::mkfifoat(CWD, &fifo, Mode::RWXU).unwrap();
    let start = |name: String| {
        let executor = executor.clone();
        async move { executor.start(&name, &Grant::default()).await.unwrap_err().to_string() }
    };

    let mut starts: JoinSet<_> = (0..=CAP).map(|_| start(format!("wait for {}", fifo.display()))).collect();
    let first = patiently(starts.join_next()).await.unwrap().unwrap();
    assert!(first.contains("already runs 4096 processes"), "{first}");

    // Each time that a writer comes and goes, those who wait read nothing.
    let release = async {
        loop {
            drop(fs::File::options().read(true).write(true).open(&fifo).unwrap());
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let rest = tokio::select! { rest = patiently(starts.join_all()) => rest, () = release => unreachable!() };
    assert_eq!(rest, [""; CAP]);
    assert_eq!(patiently(start("stranger".to_owned())).await, "unknown server");
}

#[tokio::test]
async fn the_executor_takes_its_hard_limit_on_descriptors_and_a_tool_keeps_the_soft_one() {
    for (hard, has_room) in [("1024", true), ("96", false)] {
        let rig = Rig::with_role(ROOT, &["executor", "96", hard]);
        let mut starts = Vec::new();
        for _ in 0..8 {
            starts.push(rig.start(confined(Network::None), None).await);
        }
        assert_eq!(starts.iter().all(Result::is_ok), has_room);
        assert_eq!(starts[0].as_mut().unwrap().attempt("descriptor-limit").await.unwrap(), "96");
    }
}

#[tokio::test]
async fn a_check_refuses_what_a_start_would() {
    let rig = Rig::new(ROOT);
    for (name, exists) in [("", true), ("absent", false)] {
        let sandbox = Sandbox::Confined(Allowlist {
            read: vec![rig.file("work/file").with_file_name(name)],
            ..Allowlist::default()
        });
        let server = serde_json::to_string(&(&sandbox, None::<u32>)).unwrap();
        let checked = patiently(rig.executor().check(&server)).await.map_err(|error| error.to_string());
        assert_eq!(checked, rig.start(sandbox, None).await.map(drop).map_err(|error| error.to_string()));
        assert_eq!(checked.is_ok(), exists);
    }
}
