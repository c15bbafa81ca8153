use std::path::PathBuf;

use warden_model::{Allowlist, Digest, Sandbox, Secret};

use super::{Reader, sandbox};
use crate::{
    Process,
    document::{self, Text},
    error::{Problem, is_word},
    profile::Profile,
};

const DEFAULT_POOL: usize = 4;

/// `chosen` is what `profile:` says, if it is written.
pub fn read(
    reader: &Reader<'_>,
    command: &Text,
    server: &document::Server,
    chosen: Option<Option<&'static Profile>>,
) -> Result<(Process, Option<&'static Profile>), Problem> {
    let (written, program) = (reader.filled(command)?, reader.program(command)?);
    // Later errors name the program, and its arguments may be secret.
    if written.split_once(' ').is_some_and(|(first, _)| !first.contains('/') || written.contains(" -"))
        && !program.exists()
    {
        let help = "write the program alone, and the rest as `args: [FIRST, SECOND]`";
        return Err(command.span.problem("`command` seems to include its arguments", help));
    }
    let command = program.into_os_string().into_string().map_err(|_| {
        command.span.problem("the path of this command is not UTF-8", "move it to a folder whose name is")
    })?;
    let args =
        reader.optional(&server.args, |reader, args| reader.each(&args.value, Reader::string))?.unwrap_or_default();
    let args_from_files =
        server.args.iter().flat_map(|args| &args.value).flat_map(|arg| reader.files_in(arg)).collect();
    let profile = chosen.unwrap_or_else(|| Profile::matching(&command, &args).map(|(profile, _)| profile));
    let read_before = reader.vault.used().len();
    let mut env = reader.secrets(&server.env, &server.env_files, |name, _| {
        let help = "write `NAME: value`, with letters, digits and `_` in the name";
        is_word(&name.value)
            .then(|| name.value.to_string())
            .ok_or_else(|| name.span.problem("not a variable's name", help))
    })?;
    let from_vault = reader.vault.used().into_iter().skip(read_before);
    let vault_version = Digest::of(from_vault.flat_map(|value| Digest::of(value.expose()).0).collect::<Vec<_>>());
    let leased = reader.leased(&server.env, str::to_owned)?;
    let mut sandbox =
        reader.optional(&server.sandbox, sandbox::read)?.unwrap_or(Sandbox::Confined(Allowlist::default()));
    if let (Sandbox::Confined(allowlist), Some(profile)) = (&mut sandbox, profile) {
        let missing: Vec<_> =
            profile.exec.iter().map(PathBuf::from).filter(|name| !allowlist.exec.contains(name)).collect();
        allowlist.exec.extend(missing);
        if allowlist.exec.is_empty() && profile.looks_for_programs() {
            env.entry("PATH".to_owned()).or_insert_with(|| Secret::new("/nonexistent"));
        }
    }
    let pool = sandbox::pool(reader, server.sandbox.as_ref())?.or(profile.and_then(Profile::pool));
    let base = match profile.and_then(|profile| profile.base(&command, &args)) {
        Some(folder) => reader.folder().join(folder),
        None => reader.folder().to_owned(),
    };
    let pool = pool.unwrap_or(DEFAULT_POOL);
    let fetches_anywhere = profile.is_some_and(|profile| profile.fetches_anywhere(&args, &sandbox));
    Ok((
        Process {
            command,
            args,
            args_from_files,
            env,
            leased,
            vault_version,
            sandbox,
            pool,
            base,
            fetches_anywhere,
            graph_file: None,
            graph_owner: None,
        },
        profile,
    ))
}
