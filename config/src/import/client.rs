//! Where each client keeps its servers, and how it is pointed at Warden.

use std::path::{self, Path, PathBuf};

use serde_json::json;

use super::{Options, Snippet};
use crate::load::reachable;

pub const KEY_VARIABLE: &str = "WARDEN_API_KEY";

#[derive(Clone, Copy, PartialEq)]
pub enum Client {
    ClaudeCode,
    ClaudeDesktop,
    Cursor,
    VsCode,
    Codex,
}

const PROJECT_FILES: [(Client, &str); 4] = [
    (Client::ClaudeCode, ".mcp.json"),
    (Client::Cursor, ".cursor/mcp.json"),
    (Client::VsCode, ".vscode/mcp.json"),
    (Client::Codex, ".codex/config.toml"),
];

const USER_FILES: [(Client, &str); 9] = [
    (Client::ClaudeCode, ".claude.json"),
    (Client::ClaudeDesktop, ".config/Claude/claude_desktop_config.json"),
    (Client::Cursor, ".cursor/mcp.json"),
    (Client::VsCode, ".config/Code/User/mcp.json"),
    (Client::Codex, ".codex/config.toml"),
    (Client::VsCode, ".config/Code - Insiders/User/mcp.json"),
    (Client::VsCode, ".vscode-server/data/User/mcp.json"),
    (Client::ClaudeDesktop, "Library/Application Support/Claude/claude_desktop_config.json"),
    (Client::VsCode, "Library/Application Support/Code/User/mcp.json"),
];

/// Where the user has told clients to keep the files that would be in the home folder.
#[derive(Default)]
pub struct Relocations {
    claude_code: Option<PathBuf>,
    codex: Option<PathBuf>,
}

impl Relocations {
    pub fn in_environment(environment: &dyn Fn(&str) -> Option<String>) -> Self {
        let folder = |variable| path::absolute(environment(variable)?).ok();
        Self { claude_code: folder("CLAUDE_CONFIG_DIR"), codex: folder("CODEX_HOME") }
    }

    /// `usual` is where the file would be, from `home`.
    pub fn user_file(&self, home: &Path, usual: &str) -> PathBuf {
        let (folder, name) = match usual.split_once('/') {
            None if usual == ".claude.json" => (&self.claude_code, usual),
            Some((".claude", name)) => (&self.claude_code, name),
            Some((".codex", name)) => (&self.codex, name),
            _ => (&None, usual),
        };
        folder.as_ref().map_or_else(|| home.join(usual), |folder| folder.join(name))
    }
}

impl Client {
    pub fn of(file: &Path) -> Option<Self> {
        let usual = PROJECT_FILES.iter().chain(&USER_FILES).find(|(_, ending)| file.ends_with(ending));
        (usual.map(|(client, _)| *client))
            .or(file.ends_with("claude_desktop_config.json").then_some(Self::ClaudeDesktop))
            .or(file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")).then_some(Self::Codex))
    }

    /// The others pass `${…}` to the server as it stands.
    pub fn expands_variables(self) -> bool {
        matches!(self, Self::ClaudeCode | Self::Cursor | Self::VsCode)
    }

    fn snippet(self, file: String, key_file: &Path, options: &Options) -> Snippet {
        let url = format!("http://{}/mcp", reachable(options.listen));
        let http = |block: &str, prefix: &str| {
            let headers = json!({"Authorization": format!("Bearer ${{{prefix}{KEY_VARIABLE}}}")});
            format!("{:#}\n", json!({block: {"warden": {"type": "http", "url": url, "headers": headers}}}))
        };
        let (client, text) = match self {
            Self::ClaudeCode => ("Claude Code", http("mcpServers", "")),
            Self::Cursor => ("Cursor", http("mcpServers", "env:")),
            Self::VsCode => ("VS Code", http("servers", "env:")),
            Self::Codex => {
                ("Codex", format!("[mcp_servers.warden]\nurl = \"{url}\"\nbearer_token_env_var = \"{KEY_VARIABLE}\"\n"))
            }
            Self::ClaudeDesktop => {
                let args = ["stdio", "--url", &url, "--key-file", &key_file.to_string_lossy()];
                let server = json!({"command": options.warden_program.to_string_lossy(), "args": args});
                ("Claude Desktop", format!("{:#}\n", json!({"mcpServers": {"warden": server}})))
            }
        };
        Snippet { client, file, text }
    }
}

pub fn usual_files(options: &Options) -> impl Iterator<Item = PathBuf> {
    let project = PROJECT_FILES.map(|(_, file)| options.folder.join(file));
    project.into_iter().chain([options.folder.join("mcp.json")]).chain(user_files(options).map(|(_, file)| file))
}

pub fn is_user_file(file: &Path, options: &Options) -> bool {
    user_files(options).any(|(_, usual)| usual == file)
}

/// Where Claude Code records which servers of a project's `.mcp.json` the user has turned down.
pub fn claude_code_settings(project: &Path, options: &Options) -> [PathBuf; 3] {
    let (shared, local) = (".claude/settings.json", ".claude/settings.local.json");
    [project.join(local), project.join(shared), options.relocations.user_file(&options.home, shared)]
}

fn user_files(options: &Options) -> impl Iterator<Item = (Client, PathBuf)> {
    USER_FILES.into_iter().map(|(client, file)| (client, options.relocations.user_file(&options.home, file)))
}

/// The project that a file belongs to, which is where its client starts the servers.
pub fn project_of<'a>(file: &'a Path, options: &'a Options) -> &'a Path {
    let depth =
        PROJECT_FILES.iter().find(|(_, ending)| file.ends_with(ending)).map(|(_, ending)| ending.split('/').count());
    depth
        .and_then(|depth| file.ancestors().nth(depth))
        .filter(|&folder| folder != options.home && !is_user_file(file, options))
        .unwrap_or(&options.folder)
}

pub fn snippets(sources: &[PathBuf], key_file: &Path, options: &Options) -> Vec<Snippet> {
    let mut files: Vec<_> = sources.iter().filter_map(|file| Some((Client::of(file)?, file.clone()))).collect();
    if files.is_empty() {
        files.extend(PROJECT_FILES.map(|(client, file)| (client, options.folder.join(file))));
        files.extend(user_files(options));
    }
    let is_first = |index: usize, client| files[..index].iter().all(|(earlier, _)| *earlier != client);
    let firsts = files.iter().enumerate().filter(|(index, (client, _))| is_first(*index, *client));
    firsts.map(|(_, (client, file))| client.snippet(file.display().to_string(), key_file, options)).collect()
}

pub fn key_note(key_file: &Path) -> String {
    let file = key_file.to_string_lossy();
    let file = shlex::try_quote(&file).unwrap_or_default();
    format!("before you start a client, give it its key: export {KEY_VARIABLE}=\"$(cat {file})\"")
}
