//! Which kinds of grant this machine can enforce for this user.

use warden_enforcer::{Launch, Protected};
use warden_model::{Allowlist, Ceiling, HostPattern, Hosts, Layers, Sandbox};

/// Asks the executor's own check, so that `serve` will accept what `init` writes.
pub fn available() -> Layers {
    let web = Ceiling { network: vec![HostPattern { hosts: Hosts::Public, port: None }], ..Ceiling::default() };
    let files = Ceiling { read: vec!["/usr".into()], ..Ceiling::default() };
    Layers { bpf_lsm: layers_for(files).bpf_lsm, ..layers_for(web) }
}

fn layers_for(ceiling: Ceiling) -> Layers {
    let launch = Launch {
        program: "/bin/sh".into(),
        args: Vec::new(),
        env: Default::default(),
        cwd: "/".into(),
        user: None,
        sandbox: Sandbox::Confined(Allowlist { ceiling, ..Allowlist::default() }),
        protected: Protected::default(),
    };
    warden_enforcer::check(&launch).unwrap_or_default()
}
