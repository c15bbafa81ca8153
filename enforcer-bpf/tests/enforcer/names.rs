//! The executor answers a tool's DNS, for allowed names only.

use std::{fs, io::Read, net::TcpListener, os::unix::fs::symlink};

use libc::{EACCES, EAGAIN, EPERM};
use rustix::mount::{MountFlags, mount};
use warden_model::{
    Allowlist,
    Attempt::{Connect, PrivateAnswer, Resolve},
    Network, Sandbox,
};

use crate::{
    rig::{NOBODY, confined, launch},
    world::{DOCS_V4, DOCS_V6, NAMESERVER, allowlist, gist, hosts, sandbox, within},
};

const DOCS: &str = "docs.example.com:80";

#[test]
fn a_name_opens_just_the_addresses_that_were_answered() {
    within(async |world| {
        let _listener = TcpListener::bind("[::]:80").unwrap();
        let held = sandbox(&["api.example.com:80"], &["*.example.com:80"], &["93.184.216.1:80", "93.184.216.1:81"]);
        let mut tool = world.rig.start(held, Some(NOBODY)).await.unwrap();
        let by_address = format!("tcp {DOCS_V4}:80");
        tool.lease().grant(&hosts(&[DOCS])).await.unwrap();
        tool.expect(&by_address, Err(EPERM)).await;
        assert_eq!(tool.attempt("resolve Docs.Example.com").await, Ok(format!("{DOCS_V6} {DOCS_V4}")));
        for line in [&by_address, &format!("tcp [{DOCS_V6}]:80"), &format!("tcp {DOCS}"), "tcp api.example.com:80"] {
            tool.expect(line, Ok(())).await;
        }
        tool.lease().violations().await;
        tool.expect(&format!("tcp {DOCS_V4}:81"), Err(EPERM)).await;
        assert_eq!(gist(&tool.lease().violations().await), [(Connect, "docs.example.com:81", false)]);

        tool.lease().withdraw().await.unwrap();
        tool.expect(&by_address, Err(EPERM)).await;
        tool.expect("tcp api.example.com:80", Ok(())).await;
        // As a program that caches answers does.
        tool.lease().grant(&hosts(&[DOCS])).await.unwrap();
        tool.expect(&by_address, Ok(())).await;
    });
}

#[test]
fn a_name_that_is_not_allowed_is_reported_and_never_asked() {
    within(async |world| {
        let direct = format!("ask {NAMESERVER}:53 secret.example.com");
        for (line, name) in [("resolve docs.example.com", "docs.example.com"), (&direct, "secret.example.com")] {
            let mut tool = world.rig.tool(sandbox(&["api.example.com:80"], &["*:*"], &[])).await;
            assert_eq!(tool.answer(line).await, None);
            assert_eq!(gist(&tool.lease().violations().await), [(Resolve, name, true)]);
            assert_eq!(*world.asked.lock(), [""; 0]);

            world.rig.tool(Sandbox::None).await.attempt(line).await.unwrap();
            assert!(world.asked.lock().drain(..).any(|asked| asked == name));
        }
    });
}

#[test]
fn every_nameserver_is_the_executor() {
    within(async |world| {
        let mut tool = world.rig.tool(sandbox(&[DOCS], &[], &["other.example.org:443"])).await;
        for server in ["93.184.216.7:53", "[::ffff:93.184.216.7]:53", "[2606:2800::1]:53"] {
            assert_eq!(tool.attempt(&format!("ask {server} docs.example.com")).await, Ok(format!("1 from {server}")));
            assert_eq!(tool.attempt(&format!("ask {server} other.example.org")).await, Ok(format!("0 from {server}")));
        }
        assert_eq!(gist(&tool.lease().violations().await), [(Resolve, "other.example.org", false)]);
        tool.answer("udp 93.184.216.7:53").await;
        tool.ended().await;
        assert_eq!(gist(&tool.lease().last_violations().await), [(Resolve, "(a malformed query)", true)]);
    });
}

#[test]
fn only_its_own_tool_can_use_an_answerer() {
    within(async |world| {
        let mut owner = world.rig.tool(sandbox(&[DOCS], &[], &[])).await;
        let table = fs::read_to_string("/proc/thread-self/net/udp").unwrap();
        let port = table.split_whitespace().find_map(|field| field.strip_prefix("0100007F:")).unwrap();
        let answerer = format!("127.0.0.1:{}", u16::from_str_radix(port, 16).unwrap());
        let line = format!("ask {answerer} docs.example.com");

        let mut stranger = world.rig.tool(Sandbox::None).await;
        let mut neighbour = world.rig.tool(sandbox(&[&answerer], &[], &[])).await;
        assert_eq!(tokio::join!(stranger.attempt(&line), neighbour.attempt(&line)), (Err(EAGAIN), Err(EAGAIN)));
        assert!(owner.attempt(&line).await.unwrap().starts_with("1 from"));
    });
}

#[test]
fn a_private_answer_needs_its_address_listed() {
    within(async |world| {
        let (_listener, inward) = (TcpListener::bind("127.0.0.9:80").unwrap(), "inward.example.com:80");
        let mut tool = world.rig.tool(sandbox(&[inward], &["*:*"], &[])).await;
        assert_eq!(tool.answer(&format!("tcp {inward}")).await, None);
        assert_eq!(gist(&tool.lease().violations().await), [(PrivateAnswer, "inward.example.com is 127.0.0.9", true)]);

        let mut tool = world.rig.tool(sandbox(&[inward], &["127.0.0.0/8:80"], &[])).await;
        tool.expect(&format!("tcp {inward}"), Ok(())).await;
    });
}

#[test]
fn localhost_works_by_name_or_by_address() {
    within(async |world| {
        let _listener = TcpListener::bind("127.0.0.1:80").unwrap();
        for listed in ["localhost:80", "127.0.0.1:80"] {
            let mut tool = world.rig.tool(sandbox(&[listed], &[], &[])).await;
            tool.expect("tcp 127.0.0.1:80", Ok(())).await;
            tool.expect("tcp localhost:80", Ok(())).await;
            tool.expect("tcp app.localhost:80", Ok(())).await;
        }
    });
}

#[test]
fn node_and_python_resolve_and_connect_without_a_violation() {
    const PYTHON: &str = "import socket; socket.getfqdn(); socket.create_connection(('docs.example.com', 80)); \
        print(socket.gethostbyname('docs.example.com'))";
    const NODE: &str = "require('net').connect(80, 'docs.example.com', () => \
        require('dns').resolve4('docs.example.com', (_, found) => { console.log(found[0]); process.exit() }))";
    within(async |_world| {
        let _listener = TcpListener::bind("[::]:80").unwrap();
        for (program, arguments) in [("/usr/bin/python3", ["-c", PYTHON]), ("/usr/bin/node", ["-e", NODE])] {
            let held: Allowlist = allowlist(&[DOCS], &[], &[]);
            let (mut child, mut output) =
                (warden_enforcer::spawn(&launch(program, &arguments, held)).unwrap(), String::new());
            fs::File::from(child.stdout.take().unwrap()).read_to_string(&mut output).unwrap();
            assert_eq!((output.trim(), child.violations()), (DOCS_V4, vec![]), "{program}");
        }
    });
}

#[test]
fn a_failed_lookup_is_told_from_a_name_that_does_not_exist() {
    within(async |world| {
        let mut held = world.rig.tool(sandbox(&["broken.example.com:80", "absent.example.com:80"], &[], &[])).await;
        let mut free = world.rig.tool(Sandbox::None).await;
        for (name, why) in [("broken", "Temporary failure"), ("absent", "not known")] {
            for tool in [&mut held, &mut free] {
                let said = tool.attempt(&format!("why-unresolved {name}.example.com")).await.unwrap();
                assert!(said.contains(why), "{name}: {said}");
            }
        }
    });
}

#[test]
fn an_open_network_keeps_its_names_when_the_resolver_renews_its_settings() {
    within(async |world| {
        for folder in ["/etc", "/run"] {
            mount("tmpfs", folder, "tmpfs", MountFlags::empty(), None).unwrap();
        }
        // Only a resolver's own folder is known to hold no secrets.
        for (folder, outcome) in [("/run/systemd/resolve", Ok(())), ("/run/NetworkManager", Err(EACCES))] {
            let (settings, next) = (format!("{folder}/resolv.conf"), format!("{folder}/next"));
            fs::create_dir_all(folder).unwrap();
            fs::write(&settings, "").unwrap();
            symlink(&settings, "/etc/resolv.conf").unwrap();
            let mut tool = world.rig.tool(confined(Network::Any)).await;
            tool.expect("read /etc/resolv.conf", Ok(())).await;
            fs::write(&next, format!("nameserver {NAMESERVER}\n")).and_then(|()| fs::rename(&next, &settings)).unwrap();
            tool.expect("read /etc/resolv.conf", outcome).await;
            assert_eq!(tool.attempt("resolve api.example.com").await.is_ok(), outcome.is_ok());
            fs::remove_file("/etc/resolv.conf").unwrap();
        }
    });
}
