//! What a configured command line asks for.

mod flags;

use std::path::Path;

use self::flags::{Flags, Meaning, NPM, PIPX, Runner, UV};
use crate::{Error, host::file_name};

pub struct Invocation<'a> {
    pub target: Target<'a>,
    pub consumed_args: usize,
}

pub enum Target<'a> {
    Program(&'a str),
    Npm(NpmRequest<'a>),
    Python(PythonRequest<'a>),
}

pub struct NpmRequest<'a> {
    pub packages: Vec<&'a str>,
    /// Without one, the only package's default.
    pub program: Option<&'a str>,
    pub registry: Option<&'a str>,
}

pub struct PythonRequest<'a> {
    pub requirements: Vec<String>,
    pub program: &'a str,
    pub python: Option<&'a str>,
    pub index: Option<&'a str>,
    pub extra_indexes: Vec<&'a str>,
    /// pipx follows pip's settings, which uv ignores.
    pub prefers_uv: bool,
}

impl<'a> Invocation<'a> {
    pub fn parse(command: &'a str, args: &'a [String]) -> Result<Self, Error> {
        let args: Vec<_> = args.iter().map(String::as_str).collect();
        let (target, rest) = target(command, &args)?;
        Ok(Self { target, consumed_args: args.len() - rest.len() })
    }
}

type Parsed<'a, 'r> = Result<(Target<'a>, &'r [&'a str]), Error>;

fn target<'a, 'r>(command: &'a str, args: &'r [&'a str]) -> Parsed<'a, 'r> {
    match (file_name(Path::new(command)), args) {
        ("npx", rest) => npm(rest),
        ("npm", ["exec" | "x", rest @ ..]) => npm_exec(rest),
        ("uvx", rest) | ("uv", ["tool", "run", rest @ ..]) => python(&UV, rest),
        ("pipx", ["run", rest @ ..]) => python(&PIPX, rest),
        ("env", rest) => match Flags::parse(&flags::ENV, rest)? {
            (flags, _) if flags.operand.contains('=') => Err(Error::EnvAssignment),
            (flags, rest) => target(flags.operand, rest),
        },
        _ => Ok((Target::Program(command), args)),
    }
}

fn npm<'a, 'r>(args: &'r [&'a str]) -> Parsed<'a, 'r> {
    let (flags, rest) = Flags::parse(&NPM, args)?;
    let (packages, program) = match flags.all(Meaning::Package) {
        named if named.is_empty() => (vec![flags.operand], None),
        named => (named, Some(flags.operand)),
    };
    packages.iter().try_for_each(|package| refuse_local(package))?;
    Ok((Target::Npm(NpmRequest { packages, program, registry: flags.last(Meaning::Index) }), rest))
}

/// Unlike `npx`, it goes on reading flags after the package, up to a `--`.
fn npm_exec<'a, 'r>(args: &'r [&'a str]) -> Parsed<'a, 'r> {
    let (target, rest) = npm(args)?;
    match rest {
        _ if args[..args.len() - rest.len()].contains(&"--") => Ok((target, rest)),
        ["--", rest @ ..] => Ok((target, rest)),
        _ if rest.iter().any(|arg| arg.starts_with('-')) => Err(Error::AmbiguousFlags),
        _ => Ok((target, rest)),
    }
}

fn python<'a, 'r>(runner: &Runner, args: &'r [&'a str]) -> Parsed<'a, 'r> {
    let (flags, rest) = Flags::parse(runner, args)?;
    let package = flags.last(Meaning::Package).unwrap_or(flags.operand);
    let others = flags.all(Meaning::With).into_iter().flat_map(split_requirements);
    let requirements: Vec<_> = [package].into_iter().chain(others).map(requirement).collect();
    requirements.iter().try_for_each(|requirement| refuse_local(requirement))?;
    let request = PythonRequest {
        requirements,
        program: flags.operand.split(|c| "@[=<>!~; ".contains(c)).next().unwrap_or_default(),
        python: flags.last(Meaning::Python),
        index: flags.last(Meaning::Index),
        extra_indexes: flags.all(Meaning::ExtraIndex),
        prefers_uv: runner.name == UV.name,
    };
    Ok((Target::Python(request), rest))
}

/// uv's `name@version` and `name@latest`, as pip writes them.
fn requirement(spec: &str) -> String {
    match spec.split_once('@').filter(|_| !spec.contains([':', '/'])) {
        Some((name, "latest")) => name.to_owned(),
        Some((name, version)) => format!("{name}=={version}"),
        None => spec.to_owned(),
    }
}

/// A comma parts two requirements, except among extras or before another bound: `a[x,y]>=1,<2,b` holds two.
fn split_requirements(list: &str) -> Vec<&str> {
    let (mut requirements, mut start, mut in_extras) = (Vec::new(), 0, false);
    for (at, character) in list.char_indices() {
        match character {
            '[' | ']' => in_extras = character == '[',
            ',' if !in_extras && list[at + 1..].trim_start().starts_with(char::is_alphanumeric) => {
                requirements.push(list[start..at].trim());
                start = at + 1;
            }
            _ => {}
        }
    }
    requirements.push(list[start..].trim());
    requirements
}

fn refuse_local(spec: &str) -> Result<(), Error> {
    if spec.starts_with(['.', '/', '~']) || spec.starts_with("file:") {
        return Err(Error::LocalPackage(spec.to_owned()));
    }
    Ok(())
}

#[cfg(test)]
mod tests;
