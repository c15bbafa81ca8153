//! Limits the agent's own traffic to the gateway and listed hosts, with a second copy of the tools' firewall.
//!
//! The programs go on a cgroup that is there before the agent and outlasts it, and are pinned. So they hold an agent
//! that starts or restarts later, and go on holding it without the executor.

mod log;
mod pins;
mod place;
mod trials;

use std::{fs::File, sync::Arc, thread, time::Duration};

use warden_model::{Allowlist, Ceiling, Endpoint, Network};

use self::{log::Log, pins::Pins, place::Place};
use crate::{
    Around, Error, Examination, FenceRules,
    error::During,
    linux::{
        firewall::{Fence, Firewall, MAX_EXEMPT, PACKET_PROGRAMS, SOCKET_PROGRAMS},
        guard::Guard,
        network::Passage,
        privileges,
    },
};

/// A refusal that repeats is logged once in this time.
const LOG_PERIOD: Duration = Duration::from_mins(1);

/// The fence stands until it is [lifted](Self::lift) or its cgroup is removed. Names are answered while this process lives.
pub struct AgentFence {
    rules: FenceRules,
    place: Place,
    _pins: Pins,
}

impl AgentFence {
    /// Takes the place of an earlier executor's fence, with no moment at which neither stands.
    pub fn raise(rules: FenceRules, gateway_user: u32) -> Result<Self, Error> {
        let place = find(&rules)?;
        let pins = Pins::claim(&place.name(rules.user))?;
        let firewall = Arc::new(Firewall::load_fence(&subjects(&rules, &place, gateway_user)?)?);
        let log = Arc::new(Log::default());
        let mut passage =
            Passage::new(&firewall, place.id, &allowlist(&rules), log.clone()).during("set up the fence")?;
        rules.listen.iter().try_for_each(|port| passage.gate().admit_callers(*port)).during("open a port")?;

        let cgroup = File::open(&place.cgroup).during("open a cgroup")?;
        let mut links = firewall.link(PACKET_PROGRAMS, &cgroup)?;
        links.extend(firewall.link(SOCKET_PROGRAMS, &cgroup)?);
        pins.replace(&links).during("pin the fence")?;
        trials::prove(&rules, &place)?;

        // The trials' refusals are no news.
        passage.settle();
        log.renew();
        let listed = rules.network.clone();
        // It never drops the passage, which would shut the agent off from the gateway while the executor restarts.
        let tend = move || {
            // For an agent that has its addresses already, from `/etc/hosts` or from an earlier executor.
            listed.iter().for_each(|endpoint| passage.look_up(&endpoint.host));
            loop {
                thread::sleep(LOG_PERIOD);
                log.renew();
                passage.settle();
            }
        };
        thread::Builder::new().name("warden-fence".to_owned()).spawn(tend).during("start a thread")?;
        Ok(Self { rules, place, _pins: pins })
    }

    /// Opens the agent's traffic again. Returns whether there was a fence.
    pub fn lift(rules: &FenceRules) -> Result<bool, Error> {
        Pins::claim(&find(rules)?.name(rules.user))?.remove().during("lift the fence")
    }

    /// Tries each way round the gateway, in a process that is fenced as the agent is.
    pub fn examine(&self) -> Examination {
        Examination { rules: self.rules.clone(), findings: trials::all(&self.rules, &self.place) }
    }
}

fn find(rules: &FenceRules) -> Result<Place, Error> {
    match privileges::is_root() {
        true => Place::of(&rules.around),
        false => Err(Error::NoFence("the executor is not root: run `sudo warden executor`".to_owned())),
    }
}

fn subjects(rules: &FenceRules, place: &Place, gateway_user: u32) -> Result<Fence, Error> {
    let mut exempt = [gateway_user; MAX_EXEMPT];
    let others = exempt[1..].get_mut(..rules.exempt.len());
    others.ok_or_else(|| Error::NoFence("too many users are exempt".to_owned()))?.copy_from_slice(&rules.exempt);
    let has_others = (rules.around != Around::User).into();
    Ok(Fence { cgroup: place.id, executor: place.executor.unwrap_or(0), user: rules.user, has_others, exempt })
}

fn allowlist(rules: &FenceRules) -> Allowlist {
    let gateway = rules.gateway.iter().map(|address| Endpoint { host: address.ip().to_string(), port: address.port() });
    Allowlist {
        network: Network::Only(gateway.chain(rules.network.iter().cloned()).collect()),
        ceiling: Ceiling { network: rules.private_ranges.clone(), ..Ceiling::default() },
        ..Allowlist::default()
    }
}
