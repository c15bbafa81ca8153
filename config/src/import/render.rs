//! Writes the YAML by hand, as a serialiser would write no comments.

use std::path::Path;

use super::{
    Draft, Options,
    entry::Target,
    grants::{Grants, Hosts, Writing},
    hooks::TOOL_GROUP,
    template::{Piece, Template},
};
use crate::error::is_word;

/// `declares_tools` adds Claude Code's own.
pub fn config(drafts: &[Draft], key_files: [&Path; 3], declares_tools: bool, options: &Options) -> String {
    let [api_key, launcher_key, hook_key] = key_files.map(path);
    let in_force = || drafts.iter().filter(|draft| draft.obstacle.is_none());
    let mut servers = String::new();
    for draft in drafts {
        let lines = server(draft);
        servers += &match &draft.obstacle {
            None => indent("  ", &lines),
            Some(obstacle) => format!("  # Not in force: {}.\n{}", yaml_escaped(obstacle), indent("  # ", &lines)),
        };
    }
    if declares_tools {
        servers += &format!(
            "\n# Claude Code's built-in tools. They are judged once you run `warden hook claude-code --install --tools`.\n\
             own_tools:\n  {TOOL_GROUP}: {{profile: claude_code}}\n"
        );
    }
    let own_tools = declares_tools.then(|| Template::text(format!("{TOOL_GROUP}/*")));
    let patterns = if drafts.iter().any(|draft| draft.server.enabled_tools.is_some()) {
        in_force().flat_map(patterns).chain(own_tools).collect()
    } else {
        vec![Template::text("*")]
    };
    format!(
        "\
# yaml-language-server: $schema=warden.schema.json
# Written by `warden init`. After you change a server, run `warden pin`.

listen: \"{listen}\"  # for agents
admin_listen: \"{admin_listen}\"  # for operators and health checks
state_dir: {state_dir}  # keys, manifests and receipts

# A process can touch only what its `sandbox` lists, as in
#   sandbox: {{read: [./docs], write: [./out], exec: [git], network: [api.example.com:443]}}
# A ceiling, such as `write_ceiling`, opens only the part that a call's arguments name, while that call runs.
mcpServers:
{servers}
agents:
  default:
    api_key_file: {api_key}  # calls tools
    launcher_key_file: {launcher_key}  # for `warden run`
    hook_key_file: {hook_key}  # for `warden hook`
    tools: {tools}  # each is SERVER/TOOL, SERVER/PREFIX*, SERVER/* or \"*\"
",
        listen = options.listen,
        admin_listen = options.admin_listen,
        state_dir = path(&options.state_dir),
        tools = list(&patterns),
    )
}

/// A config of this server alone.
pub fn rehearsal(draft: &Draft, options: &Options) -> String {
    let (state_dir, server, tools) = (path(&options.state_dir), indent("  ", &server(draft)), list(&patterns(draft)));
    format!(
        "state_dir: {state_dir}\nmcpServers:\n{server}agents: {{a: {{api_key: a-key-for-rehearsal, tools: {tools}}}}}"
    )
}

/// Spells out whatever would end a line or drive a terminal, in a way that YAML reads back between double quotes.
pub fn yaml_escaped(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
        {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

fn server(draft: &Draft) -> Vec<String> {
    let (mut lines, values_key, files_key) = match &draft.server.target {
        Target::Process { command, args } => {
            let args = (!args.is_empty()).then(|| format!("args: {}", list(args)));
            ([format!("command: {}", value(command))].into_iter().chain(args).collect(), "env", "env_files")
        }
        Target::Remote { url } => (vec![format!("url: {}", value(url))], "headers", "header_files"),
    };
    let (mut values, mut files) = (Vec::new(), Vec::new());
    for (name, template) in &draft.server.values {
        match template.0.as_slice() {
            [Piece::File(file)] => files.push(format!("{}: {}", key(name), path(file))),
            _ => values.push(format!("{}: {}", key(name), value(template))),
        }
    }
    let held = draft.server.disabled_tools.iter().map(|tool| format!("{}: {{approval: always}}", key(tool)));
    lines.extend(
        [
            block(values_key, values),
            block(files_key, files),
            block("sandbox", sandbox(&draft.grants)),
            block("tools", held),
        ]
        .concat(),
    );
    block(&key(&draft.name), lines)
}

fn sandbox(grants: &Grants) -> Vec<String> {
    let keys: &[&str] = match grants.writing {
        Writing::Always => &["write"],
        Writing::ByCall => &["write_ceiling"],
        Writing::ByCallReadingAlways => &["read", "write_ceiling"],
    };
    let folders = |key: &&str| block(key, grants.write.iter().map(|folder| format!("- {}", path(folder))));
    let network = match grants.hosts {
        Hosts::None => None,
        Hosts::ByCall => {
            Some(r#"network_ceiling: ["*:443", "*:80"]  # public hosts, or a list such as "*.example.com:443""#)
        }
        Hosts::Any => Some("network: any  # or a list of host:port"),
    };
    keys.iter().flat_map(folders).chain(network.map(str::to_owned)).collect()
}

fn patterns(draft: &Draft) -> Vec<Template> {
    let everything = ["*".to_owned()];
    let tools = draft.server.enabled_tools.as_deref().unwrap_or(&everything);
    tools.iter().map(|tool| Template::text(format!("{}/{tool}", draft.name))).collect()
}

/// Nothing, if there are no lines.
fn block(key: &str, lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<_> = lines.into_iter().map(|line| format!("  {line}")).collect();
    if !lines.is_empty() {
        lines.insert(0, format!("{key}:"));
    }
    lines
}

fn indent(prefix: &str, lines: &[String]) -> String {
    lines.iter().flat_map(|line| [prefix, line, "\n"]).collect()
}

fn list(items: &[Template]) -> String {
    format!("[{}]", items.iter().map(value).collect::<Vec<_>>().join(", "))
}

fn key(text: &str) -> String {
    let is_plain = is_word(text) && text.starts_with(char::is_alphabetic) && !text.eq_ignore_ascii_case("null");
    if is_plain { text.to_owned() } else { quoted(text) }
}

fn path(path: &Path) -> String {
    value(&Template::path(path))
}

fn value(template: &Template) -> String {
    quoted(&template.spelling())
}

fn quoted(text: &str) -> String {
    yaml_escaped(&serde_json::Value::from(text).to_string())
}
