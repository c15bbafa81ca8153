use std::{fs, os::unix::fs::symlink, path::PathBuf};

use tempfile::TempDir;
use warden_enforcer::{Error, Launch, Protected, check, spawn};
use warden_model::{Allowlist, Ceiling, Isolation, Layers, Network, Sandbox};

use crate::rig::{FIXTURE, launch, open_folder};

/// A site whose state is in `site/state`, and whose config is reached as `links/config/warden.yaml`.
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        let site = Self(open_folder());
        for folder in ["site/state/keys", "site/state-of-the-art", "config", "links", "work"] {
            fs::create_dir_all(site.path(folder)).unwrap();
        }
        fs::write(site.path("config/warden.yaml"), "").unwrap();
        symlink("../config", site.path("links/config")).unwrap();
        symlink("site/state", site.path("alias")).unwrap();
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn check(&self, read: &[&str], write: &[&str]) -> Result<Layers, Error> {
        let paths = |names: &[&str]| names.iter().map(|name| self.path(name)).collect();
        self.judge(Allowlist { read: paths(read), write: paths(write), network: Network::Any, ..Allowlist::default() })
    }

    fn check_ceiling(&self, ceiling: Ceiling) -> Result<Layers, Error> {
        self.judge(Allowlist { ceiling, isolation: Isolation::PerCall, network: Network::Any, ..Allowlist::default() })
    }

    fn judge(&self, allowlist: Allowlist) -> Result<Layers, Error> {
        let paths = |names: &[&str]| names.iter().map(|name| self.path(name)).collect();
        let protected = Protected {
            secret: paths(&["site/state", "work/later/token"]),
            read_only: paths(&["links/config/warden.yaml"]),
            writable: Vec::new(),
        };
        check(&Launch { protected, ..launch(FIXTURE, &[], allowlist) })
    }
}

fn secret(path: impl Into<PathBuf>) -> Protected {
    Protected { secret: vec![path.into()], ..Protected::default() }
}

#[test]
fn a_link_that_appears_after_the_check_is_judged_by_the_start() {
    let site = Site::new();
    let allowlist = Allowlist { read: vec![site.path("work")], network: Network::Any, ..Allowlist::default() };
    let launch = Launch { protected: secret(site.path("site/state")), ..launch(FIXTURE, &["tool"], allowlist) };
    check(&launch).unwrap();
    fs::remove_dir(site.path("work")).unwrap();
    symlink("site/state", site.path("work")).unwrap();
    assert!(matches!(spawn(&launch), Err(Error::ExposesSecret { .. })));
    spawn(&Launch { protected: Protected::default(), ..launch }).unwrap();
}

#[test]
fn grants_beside_protected_paths_pass() {
    let layers = Site::new().check(&["config", "links"], &["site/state-of-the-art"]).unwrap();
    assert!(layers.landlock && layers.seccomp);
}

#[test]
fn a_grant_that_overlaps_a_secret_is_refused() {
    let site = Site::new();
    // `work` would cover a secret that does not exist yet.
    for grant in ["site", "site/state", "site/state/keys", "alias", "alias/keys", "config/../site", "work", "/"] {
        assert!(matches!(site.check(&[grant], &[]), Err(Error::ExposesSecret { .. })), "{grant}");
        assert!(matches!(site.check(&[], &[grant]), Err(Error::ExposesSecret { .. })), "{grant}");
    }
}

#[test]
fn a_grant_that_could_change_or_replace_the_config_is_refused() {
    let site = Site::new();
    for grant in ["config", "config/warden.yaml", "links", "links/config"] {
        assert!(matches!(site.check(&[], &[grant]), Err(Error::Replaceable { .. })), "{grant}");
    }
}

#[test]
fn a_ceiling_is_judged_as_a_grant_is() {
    let site = Site::new();
    let read = |name| site.check_ceiling(Ceiling { read: vec![site.path(name)], ..Ceiling::default() });
    let write = |name| site.check_ceiling(Ceiling { write: vec![site.path(name)], ..Ceiling::default() });
    read("config").unwrap();
    assert!(matches!(read("alias"), Err(Error::ExposesSecret { .. })));
    assert!(matches!(read("absent"), Err(Error::MissingGrant { .. })));
    assert!(matches!(write("links"), Err(Error::Replaceable { .. })));
}

#[test]
fn a_grant_that_leads_nowhere_is_refused() {
    let site = Site::new();
    symlink("loop", site.path("loop")).unwrap();
    for grant in ["absent", "loop"] {
        assert!(matches!(site.check(&[grant], &[]), Err(Error::MissingGrant { .. })), "{grant}");
    }
}

#[test]
fn a_grant_through_a_link_that_the_tool_could_rewrite_is_refused() {
    let site = Site::new();
    symlink(site.path("config"), site.path("site/state-of-the-art/link")).unwrap();
    let through_link = ["site/state-of-the-art/link"];
    site.check(&through_link, &[]).unwrap();
    assert!(matches!(site.check(&through_link, &["site/state-of-the-art"]), Err(Error::WritableLink { .. })));
}

#[test]
fn the_implicit_grants_count_and_cover_no_credentials() {
    let launch = launch(FIXTURE, &[], Allowlist { network: Network::Any, ..Allowlist::default() });
    let with_secret = |path: &str| check(&Launch { protected: secret(path), ..launch.clone() });
    assert!(matches!(with_secret("/usr/share/warden/state"), Err(Error::SecretInSystem { .. })));
    for path in ["/etc/shadow", "/etc/ssh", "/etc/ssl/private", "/etc/pki/tls/private", "/home", "/run/secrets"] {
        assert!(with_secret(path).is_ok(), "{path}");
    }
}

#[test]
fn an_unconfined_launch_needs_only_its_program() {
    let unconfined = |program| Launch {
        sandbox: Sandbox::None,
        protected: secret("/"),
        ..launch(program, &[], Allowlist::default())
    };
    assert_eq!(check(&unconfined(FIXTURE)).unwrap(), Layers::default());
    assert!(matches!(check(&unconfined("no-such-program")), Err(Error::NoProgram(_))));
}
