//! Writes a proposal as config. Its paths and names are the server's choice, so each is quoted and stays text.

use std::{collections::BTreeSet, path::Path};

use warden_model::Access;

use super::{folders::Paths, proposal::Proposal};
use crate::terminal::printable;

const MOST_NOTES: usize = 20;

/// Whether text looks as it is, and means itself in a config, where `${NAME}` would read the environment.
pub fn is_plain(text: &str) -> bool {
    printable(text) == text && !text.contains("${")
}

/// Paths inside `folder` are written relative to it.
pub fn render(server: &str, proposal: &Proposal, folder: &Path) -> String {
    let mut lines = vec![format!(
        "# What `{server}` needed for {} {}. Read it first: a server that misbehaved has asked for that too.",
        proposal.calls,
        if proposal.calls == 1 { "call" } else { "calls" }
    )];
    for ((access, path), reason) in proposal.left_out.iter().take(MOST_NOTES) {
        lines.push(format!("# Left out: {access} {}: {reason}", printable(&path.to_string_lossy())));
    }
    if let Some(more @ 1..) = proposal.left_out.len().checked_sub(MOST_NOTES) {
        lines.push(format!("# Left out: {more} more"));
    }

    let files = |paths: &Paths, suffix: &str| {
        [Access::Read, Access::Write, Access::Execute].map(|access| {
            let spelt =
                |path: &Path| path.strip_prefix(folder).map_or(path.to_owned(), |inside| Path::new(".").join(inside));
            let names = paths.with(access).iter().map(|path| spelt(path).display().to_string()).collect();
            list(&format!("{access}{suffix}"), &names)
        })
    };
    let per_call = "isolation: per_call  # not needed where `warden doctor` shows bpf-lsm".to_owned();
    let harmless = list("harmless", &proposal.harmless).map(|line| line + "  # still refused, but without killing it");
    let sandbox: Vec<_> = (files(&proposal.open, "").into_iter())
        .chain([list("network", &proposal.network)])
        .chain(files(&proposal.ceiling, "_ceiling"))
        .chain([list("network_ceiling", &proposal.network_ceiling)])
        .chain([proposal.ceiling.iter().next().map(|_| per_call), harmless])
        .flatten()
        .collect();

    lines.extend(["mcpServers:".to_owned(), format!("  {}:", quoted(server))]);
    lines.push(if sandbox.is_empty() { "    sandbox: {}" } else { "    sandbox:" }.to_owned());
    lines.extend(sandbox.iter().map(|line| format!("      {line}")));
    lines.extend((!proposal.templates.is_empty()).then(|| "    tools:".to_owned()));
    for (tool, lists) in &proposal.templates {
        let lists: Vec<_> = lists.iter().filter_map(|(key, templates)| list(key, templates)).collect();
        lines.push(format!("      {}: {{sandbox: {{{}}}}}", quoted(tool), lists.join(", ")));
    }
    lines.join("\n") + "\n"
}

fn list(key: &str, items: &BTreeSet<String>) -> Option<String> {
    let items: Vec<_> = items.iter().map(|item| quoted(item)).collect();
    (!items.is_empty()).then(|| format!("{key}: [{}]", items.join(", ")))
}

/// A JSON string is a YAML one. A word needs no quotes, unless YAML would take it for something else.
fn quoted(text: &str) -> String {
    let is_word = text.starts_with(|c: char| c.is_ascii_lowercase() || c == '/') || text.starts_with("./");
    let is_keyword = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"].contains(&&*text.to_lowercase());
    if is_word && !is_keyword && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c)) {
        return text.to_owned();
    }
    serde_json::Value::from(text).to_string()
}
