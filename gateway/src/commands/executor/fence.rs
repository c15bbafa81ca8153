//! From the config's `fence` to what the executor enforces.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use miette::{IntoDiagnostic, ensure, miette};
use warden_config::{Config, Fenced};
use warden_enforcer::{AgentFence, Around, FenceRules, OffLimits, User};

use crate::state_dir::{Key, StateDir};

pub fn rules(config: &Config) -> Option<FenceRules> {
    let fence = config.fence.clone()?;
    Some(FenceRules {
        user: fence.user,
        around: match fence.around {
            Fenced::User => Around::User,
            Fenced::Pod => Around::Pod,
            Fenced::Cgroup(path) => Around::Cgroup(path),
        },
        exempt: fence.exempt,
        gateway: ways_to(config.listen),
        network: fence.network,
        private_ranges: fence.private_ranges,
        listen: fence.listen,
        off_limits: OffLimits {
            admin: *ways_to(config.admin_listen).first()?,
            socket: config.executor_socket.clone()?,
            state: config.state_dir.clone(),
            keys: StateDir::new(&config.state_dir).key_file(Key::Manifests, "pub").parent()?.to_owned(),
            config: config.file.clone(),
        },
    })
}

pub fn raise(config: &Config, gateway_uid: u32, tool_user: Option<User>) -> miette::Result<Option<AgentFence>> {
    let Some(rules) = rules(config) else { return Ok(None) };
    let user = rules.user;
    let others = [(gateway_uid, "the gateway"), (config.owner.0, "the config's owner")];
    for (other, role) in others.into_iter().chain(tool_user.map(|tools| (tools.uid, "`--tool-user`"))) {
        ensure!(user != other, help = "run the agent as a user of its own", "`fence.user` is {user}, and so is {role}");
    }
    let fence = AgentFence::raise(rules, gateway_uid).into_diagnostic()?;
    tracing::info!("the fence stands around user {user}, and will outlast this executor");
    Ok(Some(fence))
}

pub fn lift(config: &Config) -> miette::Result<()> {
    let rules = rules(config).ok_or_else(|| {
        miette!(help = "put `fence` back as it was, lift it, and then remove it", "the config has no `fence`")
    })?;
    match AgentFence::lift(&rules).into_diagnostic()? {
        true => println!("The fence is lifted."),
        false => println!("There was no fence."),
    }
    Ok(())
}

/// A listener on every address is reached by loopback.
fn ways_to(listener: SocketAddr) -> Vec<SocketAddr> {
    let addresses: Vec<IpAddr> = match listener.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => vec![Ipv4Addr::LOCALHOST.into()],
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        address => vec![address],
    };
    addresses.into_iter().map(|address| SocketAddr::new(address, listener.port())).collect()
}
