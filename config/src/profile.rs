//! What is known about the reference MCP servers.

pub mod claude_code;
mod memory;
mod templates;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use warden_model::Risk;

pub const MEMORY_VARIABLE: &str = "MEMORY_FILE_PATH";

pub struct Profile {
    pub name: ProfileName,
    /// On npm or PyPI.
    package: &'static str,
    executable: &'static str,
    /// Programs that it always needs.
    pub exec: &'static [&'static str],
    pub need: Need,
    read: &'static [&'static str],
    reversible: &'static [&'static str],
    irreversible: &'static [&'static str],
}

#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum ProfileName {
    Filesystem,
    Git,
    Fetch,
    Memory,
    Time,
    Everything,
    None,
}

/// Reach that only the operator can give. Loading never applies it: `warden init` writes it into the file.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Nothing,
    /// To write each folder among its arguments.
    Folders,
    /// To write the folder after `--repository`.
    Repository,
    /// To reach the host in any URL.
    Web,
    /// To write the folder of `MEMORY_FILE_PATH`, as it saves by renaming a temporary file.
    MemoryFile,
}

const PROFILES: &[Profile] = &[
    Profile {
        name: ProfileName::Filesystem,
        package: "@modelcontextprotocol/server-filesystem",
        executable: "mcp-server-filesystem",
        exec: &[],
        need: Need::Folders,
        read: &[
            "directory_tree",
            "get_file_info",
            "list_allowed_directories",
            "list_directory",
            "list_directory_with_sizes",
            "read_file",
            "read_media_file",
            "read_multiple_files",
            "read_text_file",
            "search_files",
        ],
        reversible: &["create_directory", "edit_file", "move_file", "write_file"],
        irreversible: &[],
    },
    Profile {
        name: ProfileName::Git,
        package: "mcp-server-git",
        executable: "mcp-server-git",
        exec: &["git"],
        need: Need::Repository,
        read: &["git_branch", "git_diff", "git_diff_staged", "git_diff_unstaged", "git_log", "git_show", "git_status"],
        // `git_reset` only unstages.
        reversible: &["git_add", "git_checkout", "git_commit", "git_create_branch", "git_reset"],
        irreversible: &[],
    },
    Profile {
        name: ProfileName::Fetch,
        package: "mcp-server-fetch",
        executable: "mcp-server-fetch",
        exec: &[],
        need: Need::Web,
        read: &[],
        reversible: &[],
        // It calls itself read-only, but its URL carries data to wherever the caller chooses.
        irreversible: &["fetch"],
    },
    Profile {
        name: ProfileName::Memory,
        package: "@modelcontextprotocol/server-memory",
        executable: "mcp-server-memory",
        exec: &[],
        need: Need::MemoryFile,
        read: &["open_nodes", "read_graph", "search_nodes"],
        reversible: &["add_observations", "create_entities", "create_relations"],
        irreversible: &["delete_entities", "delete_observations", "delete_relations"],
    },
    Profile {
        name: ProfileName::Time,
        package: "mcp-server-time",
        executable: "mcp-server-time",
        exec: &[],
        need: Need::Nothing,
        read: &["convert_time", "get_current_time"],
        reversible: &[],
        irreversible: &[],
    },
    Profile {
        name: ProfileName::Everything,
        package: "@modelcontextprotocol/server-everything",
        executable: "mcp-server-everything",
        exec: &[],
        need: Need::Nothing,
        read: &[
            "echo",
            "get-annotated-message",
            "get-resource-links",
            "get-resource-reference",
            "get-roots-list",
            "get-structured-content",
            "get-sum",
            "get-tiny-image",
            "trigger-long-running-operation",
        ],
        reversible: &[
            "simulate-research-query",
            "toggle-simulated-logging",
            "toggle-subscriber-updates",
            "trigger-elicitation-request",
            "trigger-elicitation-request-async",
            "trigger-sampling-request",
            "trigger-sampling-request-async",
        ],
        // The first hands over the server's secrets. The others reach a URL that the caller chooses.
        irreversible: &["get-env", "gzip-file-as-resource", "trigger-url-elicitation"],
    },
];

impl Profile {
    pub fn named(name: ProfileName) -> Option<&'static Self> {
        PROFILES.iter().find(|profile| profile.name == name)
    }

    /// The first profile that a command line names, and the index in `args` at which the server's own arguments start.
    pub fn matching(command: &str, args: &[impl AsRef<str>]) -> Option<(&'static Self, usize)> {
        let program = command.rsplit('/').next().unwrap_or(command);
        let words: Vec<_> = std::iter::once(program).chain(args.iter().map(AsRef::as_ref)).collect();
        let profile = words.iter().find_map(|word| PROFILES.iter().find(|profile| profile.is_named_by(word)))?;
        // `uvx --from PACKAGE EXECUTABLE` names it twice.
        Some((profile, words.iter().rposition(|word| profile.is_named_by(word))?))
    }

    pub fn risks(&self) -> BTreeMap<String, Risk> {
        [(self.read, Risk::Read), (self.reversible, Risk::Reversible), (self.irreversible, Risk::Irreversible)]
            .into_iter()
            .flat_map(|(tools, risk)| tools.iter().map(move |&tool| (tool.to_owned(), risk)))
            .collect()
    }

    /// The memory server rewrites its whole file, so calls at the same time would lose each other's changes.
    pub fn pool(&self) -> Option<usize> {
        (self.name == ProfileName::Memory).then_some(1)
    }

    /// The fetch server does without Node where it finds none, but fails on every page if it finds one that it may not run.
    pub fn looks_for_programs(&self) -> bool {
        self.name == ProfileName::Fetch
    }

    /// With `--allow-private-ips`, the operator has sent the fetch server to private addresses on purpose.
    pub fn fetches_anywhere(&self, args: &[String], sandbox: &warden_model::Sandbox) -> bool {
        self.name == ProfileName::Fetch
            && matches!(sandbox, warden_model::Sandbox::Confined(it) if it.network == warden_model::Network::Any)
            && !args.iter().any(|arg| arg == "--allow-private-ips")
    }

    /// The filesystem server starts a relative path at the first of its folders.
    pub fn base<'a>(&self, command: &str, args: &'a [String]) -> Option<&'a String> {
        let first_own = Self::matching(command, args).map_or(0, |(_, first_own)| first_own);
        args.get(first_own..)?.iter().find(|arg| self.name == ProfileName::Filesystem && !arg.starts_with('-'))
    }

    fn is_named_by(&self, word: &str) -> bool {
        let version = word.strip_prefix(self.package);
        // `PACKAGE@npm:OTHER` and `PACKAGE@git+https://…` install something else under this name.
        version.is_some_and(|rest| {
            rest.is_empty() || (rest.starts_with(['@', '=', '>', '<', '~']) && !rest.contains([':', '/']))
        }) || word.replace('_', "-") == self.executable
            || word.strip_suffix(self.executable).is_some_and(|folder| folder.ends_with("bin/"))
            || word.split_once("node_modules/").is_some_and(|(_, rest)| rest.contains(&format!("{}/", self.package)))
    }
}
