use std::path::PathBuf;

use warden_model::{Allowlist, Endpoint, Network, Sandbox};

use super::Reader;
use crate::{
    Process,
    document::{self, Located, Reach, Text, Unconfined, WordOr},
    error::{Problem, is_word},
    profile::Profile,
};

/// `chosen` is what `profile:` says, if it is written.
pub fn read(
    reader: &Reader<'_>,
    command: &Text,
    server: &document::Server,
    chosen: Option<Option<&'static Profile>>,
) -> Result<(Process, Option<&'static Profile>), Problem> {
    let command = reader.program(command)?.into_os_string().into_string().map_err(|_| {
        command.span.problem("the path of this command is not UTF-8", "move it to a folder whose name is")
    })?;
    let args =
        reader.optional(&server.args, |reader, args| reader.each(&args.value, Reader::string))?.unwrap_or_default();
    let profile = chosen.unwrap_or_else(|| Profile::matching(&command, &args).map(|(profile, _)| profile));
    let env = reader.secrets(&server.env, &server.env_files, |name, _| {
        let help = "write `NAME: value`, with letters, digits and `_` in the name";
        is_word(&name.value)
            .then(|| name.value.to_string())
            .ok_or_else(|| name.span.problem("not a variable's name", help))
    })?;
    let mut sandbox = reader.optional(&server.sandbox, sandbox)?.unwrap_or(Sandbox::Confined(Allowlist::default()));
    if let (Sandbox::Confined(allowlist), Some(profile)) = (&mut sandbox, profile) {
        let missing: Vec<_> =
            profile.exec.iter().map(PathBuf::from).filter(|name| !allowlist.exec.contains(name)).collect();
        allowlist.exec.extend(missing);
    }
    Ok((Process { command, args, env, sandbox }, profile))
}

fn sandbox(reader: &Reader<'_>, written: &Located<WordOr<Unconfined, document::Sandbox>>) -> Result<Sandbox, Problem> {
    match &written.value {
        WordOr::Word(word) => reader.variant(&word.0, written.span).map(|Unconfined::None| Sandbox::None),
        WordOr::Full(grants) => Ok(Sandbox::Confined(Allowlist {
            read: reader.each(&grants.read, Reader::path)?,
            write: reader.each(&grants.write, Reader::path)?,
            exec: reader.each(&grants.exec, Reader::program)?,
            network: reader.optional(&grants.network, network)?.unwrap_or_default(),
            ..Allowlist::default()
        })),
    }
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
    let endpoint = reader.string(text)?.parse().ok().filter(|endpoint: &Endpoint| endpoint.port != 0);
    let help = "write `example.com:443` or `\"[::1]:8080\"`, with no scheme, path or wildcard";
    endpoint.ok_or_else(|| {
        let problem = text.span.problem("expected a host and a port", help);
        // A pasted URL may carry a token.
        if text.value.contains('/') { problem } else { problem.shown() }
    })
}
