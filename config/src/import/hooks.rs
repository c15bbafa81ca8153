//! Where each client keeps its hooks, and how Warden's is added to them.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use bytesize::ByteSize;
use jsonc_parser::{
    cst::{CstArray, CstNode, CstObject, CstRootNode},
    json,
};

use super::{Client, Options, client};
use crate::{Reporter, text_file};

const LARGEST_FILE: ByteSize = ByteSize::mib(8);

/// In seconds. `warden hook` gives up sooner, so that it can say why.
const TIMEOUT: u32 = 10;
/// Likewise, with room for a held call's wait.
pub const TOOL_TIMEOUT: u32 = 120;

/// What `init` calls Claude Code's tools in `own_tools`, and the gateway in a client's config.
pub const TOOL_GROUP: &str = "claude";
pub const MCP_SERVER: &str = "warden";

const TOOL_EVENTS: &[&str] = &["PreToolUse", "PostToolUse", "PostToolUseFailure", "PostToolBatch", "SessionEnd"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose<'a> {
    Prompts,
    /// Only for Claude Code.
    Tools {
        group: &'a str,
        mcp_servers: &'a [String],
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookClient {
    ClaudeCode,
    Codex,
    Cursor,
    VsCode,
}

/// One client's file of hooks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub client: HookClient,
    /// The one for all of the user's projects.
    pub is_user_wide: bool,
}

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[error("the hook cannot be added to {file:?}: {problem}")]
#[diagnostic(help("the file is unchanged; fix it, and try again"))]
pub struct HookError {
    file: PathBuf,
    problem: String,
}

/// One for each client whose file is among `sources`, with the same reach as the first such file.
pub fn targets(sources: &[PathBuf], options: &Options) -> Vec<Target> {
    let target = |(reader, client)| {
        let file = sources.iter().find(|file| Client::of(file) == Some(reader))?;
        // Claude Code's user file also holds each project's own servers.
        let is_user_wide = client != HookClient::ClaudeCode && client::is_user_file(file, options);
        Some(Target { client, is_user_wide })
    };
    let readers = [Client::ClaudeCode, Client::Codex, Client::Cursor, Client::VsCode];
    readers.into_iter().zip(HookClient::ALL).filter_map(target).collect()
}

impl HookClient {
    pub const ALL: [Self; 4] = [Self::ClaudeCode, Self::Codex, Self::Cursor, Self::VsCode];

    /// As `warden hook` takes it.
    pub fn word(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude-code",
            Self::Codex => "codex",
            Self::Cursor => "cursor",
            Self::VsCode => "vscode",
        }
    }

    pub fn prompt_event(self) -> &'static str {
        if self == Self::Cursor { "beforeSubmitPrompt" } else { "UserPromptSubmit" }
    }

    /// The shell command that runs the hook. None if a path is not UTF-8.
    pub fn command(
        self,
        purpose: Purpose<'_>,
        program: &Path,
        reporter: &Reporter,
        ca_file: Option<&Path>,
    ) -> Option<String> {
        let mut words = vec![program.to_str()?, "hook", self.word(), "--url", reporter.url.as_str()];
        for (flag, file) in [("--key-file", reporter.key_file.as_deref()), ("--ca-file", ca_file)] {
            if let Some(file) = file {
                words.extend([flag, file.to_str()?]);
            }
        }
        let Purpose::Tools { group, mcp_servers } = purpose else { return shlex::try_join(words).ok() };
        words.extend(["--tools", group]);
        words.extend(mcp_servers.iter().flat_map(|name| ["--mcp-server", name]));
        // In versions with no `onFailure` only this status blocks, and a program that is missing or has crashed gives another.
        Some(shlex::try_join(words).ok()? + " || exit 2")
    }

    /// The text of `file` with `command` as Warden's hook, and the rest as it was. None if it is so already.
    pub fn added_to(self, file: &Path, purpose: Purpose<'_>, command: &str) -> Result<Option<String>, HookError> {
        let text = match text_file::read(file, LARGEST_FILE) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
            read => read.map_err(|error| error.to_string()),
        };
        text.and_then(|text| self.add(&text, purpose, command))
            .map_err(|problem| HookError { file: file.into(), problem })
    }

    fn add(self, text: &str, purpose: Purpose<'_>, command: &str) -> Result<Option<String>, String> {
        // The parser's full message may quote the line, and a secret with it.
        let root = CstRootNode::parse(text, &Default::default())
            .map_err(|error| format!("line {}: {}", error.line_display(), error.kind()))?;
        let settings = root.object_value_or_create().ok_or("it is not a JSON object")?;
        if self == Self::Cursor && settings.get("version").is_none() {
            settings.append("version", json!(1));
        }
        let hooks = member(&settings, "hooks", "an object", CstObject::object_value_or_create)?;
        let prompt_events = [self.prompt_event()];
        let events = if purpose == Purpose::Prompts { &prompt_events[..] } else { TOOL_EVENTS };
        let mut has_changed = false;
        for event in events {
            let entries = member(&hooks, event, "a list", CstObject::array_value_or_create)?;
            has_changed |= self.add_handler(&entries, command, purpose);
        }
        Ok(has_changed.then(|| root.to_string()))
    }

    /// False if it is there already.
    fn add_handler(self, entries: &CstArray, command: &str, purpose: Purpose<'_>) -> bool {
        match handlers(entries).find(|handler| command_of(handler).is_some_and(|command| self.is_ours(&command))) {
            Some(ours) if command_of(&ours).as_deref() == Some(command) => return false,
            Some(ours) => ours.get("command").into_iter().for_each(|member| member.set_value(command.into())),
            // Last, as Codex remembers by position which hooks are trusted.
            None => drop(entries.append(match self {
                // Claude Code would otherwise run a call whose hook has timed out, or has printed something else.
                _ if purpose != Purpose::Prompts => {
                    json!({"hooks": [{"type": "command", "command": command, "timeout": TOOL_TIMEOUT, "onFailure": "block"}]})
                }
                Self::ClaudeCode | Self::Codex => {
                    json!({"hooks": [{"type": "command", "command": command, "timeout": TIMEOUT}]})
                }
                Self::Cursor => json!({"command": command, "timeout": TIMEOUT}),
                Self::VsCode => json!({"type": "command", "command": command, "timeout": TIMEOUT}),
            })),
        }
        true
    }

    fn is_ours(self, command: &str) -> bool {
        let is_warden = |program: &str| program.rsplit('/').next().is_some_and(|name| name.starts_with("warden"));
        matches!(shlex::split(command).as_deref(), Some([program, verb, client, ..])
            if is_warden(program) && verb == "hook" && client == self.word())
    }
}

impl Target {
    /// From the project's folder, or from the home folder if it is user-wide.
    pub fn file(self) -> &'static str {
        match (self.client, self.is_user_wide) {
            (HookClient::ClaudeCode, false) => ".claude/settings.local.json",
            (HookClient::ClaudeCode, true) => ".claude/settings.json",
            (HookClient::Codex, _) => ".codex/hooks.json",
            (HookClient::Cursor, _) => ".cursor/hooks.json",
            (HookClient::VsCode, false) => ".github/hooks/warden.json",
            (HookClient::VsCode, true) => ".copilot/hooks/warden.json",
        }
    }
}

fn member<T>(object: &CstObject, name: &str, kind: &str, get: fn(&CstObject, &str) -> Option<T>) -> Result<T, String> {
    // A client would read the last, and this parser the first.
    if object.properties().iter().filter(|member| member.decoded_name().as_deref() == Some(name)).count() > 1 {
        return Err(format!("`{name}` appears twice"));
    }
    get(object, name).ok_or_else(|| format!("`{name}` is not {kind}"))
}

/// An entry is a handler, or a group of them.
fn handlers(entries: &CstArray) -> impl Iterator<Item = CstObject> {
    let objects = |list: &CstArray| list.elements().iter().filter_map(CstNode::as_object).collect::<Vec<_>>();
    objects(entries).into_iter().flat_map(move |entry| match entry.array_value("hooks") {
        Some(group) => objects(&group),
        None => vec![entry],
    })
}

fn command_of(handler: &CstObject) -> Option<String> {
    handler.get("command")?.value()?.as_string_lit()?.decoded_value().ok()
}
