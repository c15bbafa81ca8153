//! Which kinds of grant this machine can enforce for this user.

use warden_model::{Allowlist, Ceiling, HostPattern, Hosts, Layers};

/// Asks the executor's own check, so that `serve` will accept what `init` writes.
pub fn available() -> Layers {
    let web = Ceiling { network: vec![HostPattern { hosts: Hosts::Public, port: None }], ..Ceiling::default() };
    let files = Ceiling { read: vec!["/usr".into()], ..Ceiling::default() };
    Layers { bpf_lsm: layers_for(files).bpf_lsm, ..layers_for(web) }
}

fn layers_for(ceiling: Ceiling) -> Layers {
    warden_enforcer::layers(&Allowlist { ceiling, ..Allowlist::default() }).unwrap_or_default()
}
