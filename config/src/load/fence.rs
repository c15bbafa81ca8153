//! `fence`.

use warden_model::Hosts;

use super::{Reader, sandbox};
use crate::{
    Fence, Fenced,
    document::{Document, Text},
    error::Problem,
};

/// The eBPF programs have 16 places, and the gateway takes one.
const MOST_EXEMPT: usize = 15;
const MOST_ENTRIES: usize = 256;

pub fn read(reader: &Reader<'_>, document: &Document, listen_port: u16) -> Result<Option<Fence>, Problem> {
    let Some(written) = &document.fence else { return Ok(None) };
    let refuse = |text: &Text, message: &str, help: &str| Err(text.span.problem(message, help).shown());
    let fence = Fence {
        user: user(reader, &written.user)?,
        around: reader.optional(&written.cgroup, cgroup)?.unwrap_or(Fenced::User),
        network: reader.each(&written.network, |reader, text| {
            let help = "write `example.com:443` or `\"[::1]:8080\"`, with no scheme, path or wildcard";
            sandbox::endpoint_or(reader, text, help)
        })?,
        private_ranges: reader.each(&written.private_ranges, |reader, text| {
            reader.parse(text, "a range of addresses and a port", "write it as `10.0.0.0/8:443`", |text| {
                text.parse().ok().filter(|range: &warden_model::HostPattern| matches!(range.hosts, Hosts::Addresses(_)))
            })
        })?,
        listen: reader.each(&written.listen, |reader, text| {
            reader.parse(text, "a port", "write a number from 1 to 65535", |text| {
                text.parse::<u16>().ok().filter(|port| *port != 0)
            })
        })?,
        exempt: reader.each(&written.exempt, user)?,
    };
    if fence.user == 0 {
        return refuse(&written.user, "root can take a fence down", "run the agent as a user of its own");
    }
    if document.executor.as_ref().is_none_or(|executor| executor.socket.is_none()) {
        let help = "add `executor: {socket: /run/warden/executor.sock}`, and run `sudo warden executor`";
        return refuse(&written.user, "a fence needs an executor that starts before the agent", help);
    }
    if listen_port == 0 {
        return refuse(&written.user, "a fence must know the gateway's port", "give `listen` a port other than 0");
    }
    if let Some((text, _)) = written.exempt.iter().zip(&fence.exempt).find(|(_, user)| **user == fence.user) {
        return refuse(text, "this is the agent's user", "remove it from `exempt`");
    }
    if let (Fenced::User, Some(text)) = (&fence.around, written.exempt.first()) {
        return refuse(text, "without `cgroup`, only `user` is fenced", "remove `exempt`, or add `cgroup`");
    }
    let lists = [&written.network, &written.private_ranges, &written.listen].map(|list| (list, MOST_ENTRIES));
    for (list, most) in lists.into_iter().chain([(&written.exempt, MOST_EXEMPT)]) {
        if let Some(text) = list.get(most) {
            return refuse(text, &format!("this list can have {most} entries"), "shorten it");
        }
    }
    Ok(Some(fence))
}

fn user(reader: &Reader<'_>, text: &Text) -> Result<u32, Problem> {
    reader.parse(text, "a user id", "write the number that `id -u NAME` prints", |text| {
        text.parse::<u32>().ok().filter(|user| *user != u32::MAX)
    })
}

fn cgroup(reader: &Reader<'_>, text: &Text) -> Result<Fenced, Problem> {
    let help = "write the whole path, as in `/sys/fs/cgroup/agent.slice`";
    reader.parse(text, "`pod` or a cgroup's folder", help, |text| match text {
        "pod" => Some(Fenced::Pod),
        path => path.starts_with('/').then(|| Fenced::Cgroup(path.into())),
    })
}
