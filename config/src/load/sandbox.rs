//! A server's `sandbox`.

use std::path::PathBuf;

use bytesize::ByteSize;
use warden_model::{Allowlist, Ceiling, Endpoint, HostPattern, Isolation, Network, Resources, Sandbox};

use super::Reader;
use crate::{
    document::{self, Located, Reach, Text, Unconfined, WordOr},
    error::Problem,
};

/// As many as one caller may have of a server.
const LARGEST_POOL: usize = 64;
const MOST_PROCESSES: u32 = 1 << 22;
const LEAST_MEMORY: ByteSize = ByteSize::mb(16);

pub type Written = Located<WordOr<Unconfined, document::Sandbox>>;

pub fn read(reader: &Reader<'_>, written: &Written) -> Result<Sandbox, Problem> {
    let grants = match &written.value {
        WordOr::Word(word) => return reader.variant(&word.0, written.span).map(|Unconfined::None| Sandbox::None),
        WordOr::Full(grants) => grants,
    };
    let network = reader.optional(&grants.network, network)?.unwrap_or_default();
    if let (Network::Any, Some(first)) = (&network, grants.network_ceiling.first()) {
        let help = "remove `network: any`, so that a call reaches only the host that it names";
        return Err(first.span.problem("`network: any` leaves nothing for `network_ceiling` to hold back", help));
    }
    Ok(Sandbox::Confined(Allowlist {
        read: reader.each(&grants.read, Reader::path)?,
        write: reader.each(&grants.write, Reader::path)?,
        exec: reader.each(&grants.exec, Reader::program)?,
        network,
        ceiling: Ceiling {
            read: reader.each(&grants.read_ceiling, ceiling_path)?,
            write: reader.each(&grants.write_ceiling, ceiling_path)?,
            exec: reader.each(&grants.exec_ceiling, ceiling_program)?,
            network: reader.each(&grants.network_ceiling, host_pattern)?,
        },
        isolation: match reader.choice(&grants.isolation)? {
            Some(document::Isolation::PerCall) => Isolation::PerCall,
            Some(document::Isolation::PerCaller) | None => Isolation::PerCaller,
        },
        limits: limits(reader, &grants.limits)?,
        harmless: reader.each(&grants.harmless, Reader::filled)?,
    }))
}

pub fn pool(reader: &Reader<'_>, written: Option<&Written>) -> Result<Option<usize>, Problem> {
    let Some(WordOr::Full(grants)) = written.map(|written| &written.value) else { return Ok(None) };
    reader.within(&grants.pool, "a whole number", 1..=LARGEST_POOL, 4)
}

fn network(reader: &Reader<'_>, written: &Located<WordOr<Reach, Vec<Text>>>) -> Result<Network, Problem> {
    match &written.value {
        WordOr::Word(word) if word.0.contains(':') && !word.0.contains("${") => {
            Err(written.span.problem("expected `any` or a list", "put it in brackets, as in `[example.com:443]`"))
        }
        WordOr::Word(word) => reader.variant(&word.0, written.span).map(|reach| match reach {
            Reach::None => Network::None,
            Reach::Any => Network::Any,
        }),
        WordOr::Full(endpoints) if endpoints.is_empty() => Ok(Network::None),
        WordOr::Full(endpoints) => reader.each(endpoints, endpoint).map(Network::Only),
    }
}

fn endpoint(reader: &Reader<'_>, text: &Text) -> Result<Endpoint, Problem> {
    let help = "write `example.com:443` or `\"[::1]:8080\"`, with no scheme or path; a wildcard goes in `network_ceiling`, \
                and `{url}` under `tools`";
    endpoint_or(reader, text, help)
}

pub fn endpoint_or(reader: &Reader<'_>, text: &Text, help: &str) -> Result<Endpoint, Problem> {
    let endpoint = reader.string(text)?.parse().ok().filter(|endpoint: &Endpoint| endpoint.port != 0);
    endpoint.ok_or_else(|| not_a_host(text, "expected a host and a port", help))
}

fn host_pattern(reader: &Reader<'_>, text: &Text) -> Result<HostPattern, Problem> {
    let help =
        "write `example.com:443`, `\"*.example.com:443\"`, `\"*:443\"` or `10.0.0.0/8:5432`, with no scheme or path";
    reader.string(text)?.parse().map_err(|_| not_a_host(text, "expected hosts and a port", help))
}

pub fn not_a_host(text: &Text, message: &str, help: &str) -> Problem {
    let problem = text.span.problem(message, help);
    // A pasted URL may carry a token.
    if text.value.contains('/') { problem } else { problem.shown() }
}

fn ceiling_path(reader: &Reader<'_>, text: &Text) -> Result<PathBuf, Problem> {
    let path = reader.path(text)?;
    if text.value.replace("${", "").contains(['*', '{']) && !path.exists() {
        let help = "name a folder, which covers all beneath it; `{path}` goes under `tools`";
        return Err(text.span.problem("a ceiling takes plain paths", help).shown());
    }
    Ok(path)
}

fn ceiling_program(reader: &Reader<'_>, text: &Text) -> Result<PathBuf, Problem> {
    if reader.program(text)?.is_relative() {
        return Err(text.span.problem("expected a path", "write where the program is, as in `/usr/bin/jq`").shown());
    }
    ceiling_path(reader, text)
}

fn limits(reader: &Reader<'_>, written: &document::Resources) -> Result<Resources, Problem> {
    let memory = |reader: &Reader<'_>, text: &Text| {
        reader.parse(text, "a size of at least 16MB", "give its unit, as in `512MiB` or `2GB`", |text| {
            text.parse::<ByteSize>().ok().filter(|size| *size >= LEAST_MEMORY).map(|size| size.0)
        })
    };
    let usual = Resources::default();
    Ok(Resources {
        memory: reader.optional(&written.memory, memory)?.unwrap_or(usual.memory),
        processes: reader
            .within(&written.processes, "a whole number", 1..=MOST_PROCESSES, 64)?
            .unwrap_or(usual.processes),
        time: reader.optional(&written.time, Reader::duration)?.unwrap_or(usual.time),
    })
}
