//! A tool's `sandbox`: what its arguments open.

use warden_model::{Access, Allowlist, Endpoint, Piece, Sandbox, Template, Templates};

use super::{Reader, sandbox::not_a_host};
use crate::{
    Process, Transport,
    document::{CallSandbox, Located, Text},
    error::Problem,
};

pub fn read(reader: &Reader<'_>, written: &Located<CallSandbox>, transport: &Transport) -> Result<Templates, Problem> {
    let Transport::Process(process @ Process { sandbox: Sandbox::Confined(allowlist), .. }) = transport else {
        let help = "remove it: Warden does not confine a remote server, or one with `sandbox: none`";
        return Err(written.span.problem("a tool's `sandbox` is only for a confined process", help));
    };
    let CallSandbox { read, write, exec, network } = &written.value;
    let lists = [(Access::Read, read), (Access::Write, write), (Access::Execute, exec)];
    let files = lists.into_iter().flat_map(|(access, texts)| texts.iter().map(move |text| (access, text)));
    Ok(Templates {
        files: files
            .map(|(access, text)| Ok((access, path(reader, text, access, allowlist)?)))
            .collect::<Result<_, _>>()?,
        network: reader.each(network, |reader, text| host(reader, text, allowlist))?,
        base: process.base.clone(),
    })
}

fn path(reader: &Reader<'_>, text: &Text, access: Access, allowlist: &Allowlist) -> Result<Template, Problem> {
    if !allowlist.ceiling.files().any(|(_, most)| most.includes(access)) {
        return Err(no_ceiling(text, &access.to_string(), "[./work]"));
    }
    let mut template = parse(reader, text)?;
    // What the operator wrote starts at the config file, wherever the server would start an argument.
    if let Some(Piece::Text(start)) = template.pieces.first_mut()
        && (access != Access::Execute || start.contains('/'))
    {
        let (folder, name) = start.rsplit_once('/').unwrap_or((".", start));
        let folder = reader.resolve(if folder.is_empty() { "/" } else { folder }, text.span)?;
        *start = format!("{}/{name}", folder.display());
    }
    Ok(template)
}

fn host(reader: &Reader<'_>, text: &Text, allowlist: &Allowlist) -> Result<Template, Problem> {
    if allowlist.ceiling.network.is_empty() {
        return Err(no_ceiling(text, "network", "[\"*.example.com:443\"]"));
    }
    let template = parse(reader, text)?;
    let sample = template.pieces.iter().map(|piece| if let Piece::Text(text) = piece { text.as_str() } else { "1" });
    let is_endpoint = sample.collect::<String>().parse::<Endpoint>().is_ok();
    if template.climb == 0 && (is_endpoint || matches!(*template.pieces, [Piece::Argument(_)])) {
        return Ok(template);
    }
    let help = "write `\"{url}\"`, `\"{host}:443\"` or `example.com:443`, with no scheme or path";
    Err(not_a_host(text, "expected an argument, or a host and a port", help))
}

fn parse(reader: &Reader<'_>, text: &Text) -> Result<Template, Problem> {
    let help = "write `\"{name}\"`, or `\"{outer.inner}\"` for a nested one";
    reader.filled(text)?.parse().map_err(|error| text.span.problem(format!("{error}"), help).shown())
}

fn no_ceiling(text: &Text, kind: &str, example: &str) -> Problem {
    text.span.problem(
        format!("the server has no `{kind}_ceiling`, so this could open nothing"),
        format!("add the most that a call may open to the server's `sandbox`, as in `{kind}_ceiling: {example}`"),
    )
}
