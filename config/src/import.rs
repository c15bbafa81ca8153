//! Plans a `warden.yaml` from the files of MCP clients. Nothing here writes or asks.

mod client;
mod draft;
mod entry;
mod grants;
pub mod hooks;
mod render;
mod secrets;
mod source;
mod template;

use std::{io, net::SocketAddr, path::PathBuf};

use warden_model::{Layers, Secret};

pub use self::client::Relocations;
use self::{client::Client, draft::Draft, entry::Entry};

pub struct Options {
    /// The project that the user is in. Servers of a user-wide file are taken to start here.
    pub folder: PathBuf,
    /// Where `Plan::config_text` will be written. This and the other paths are absolute.
    pub config_file: PathBuf,
    pub home: PathBuf,
    pub relocations: Relocations,
    pub secrets_dir: PathBuf,
    pub state_dir: PathBuf,
    pub api_key: Secret,
    pub launcher_key: Secret,
    pub hook_key: Secret,
    pub listen: SocketAddr,
    pub admin_listen: SocketAddr,
    pub warden_program: PathBuf,
    /// Warden's other folders, such as its cache and other projects' keys. No grant covers them either.
    pub reserved: Vec<PathBuf>,
    /// What an executor that this user starts on this machine can put in force.
    pub layers: Layers,
}

#[derive(Debug)]
pub struct Plan {
    /// It loads once `keys` and `secrets` are written, and the variables that `notes` name are set.
    pub config_text: String,
    /// Warden's own keys, to write with mode 0600 unless they exist: those that clients have must go on working.
    pub keys: [(PathBuf, Secret); 3],
    /// The servers' secrets, to write with mode 0600.
    pub secrets: Vec<(PathBuf, Secret)>,
    /// Folders to make, as grants name them.
    pub folders: Vec<PathBuf>,
    /// The servers in force. One that cannot work as it stands is commented out, and is not among them.
    pub servers: Vec<String>,
    /// What the user should know, each on one line with no control characters.
    pub notes: Vec<String>,
    /// For each client whose file was read, or for every client if none was recognised.
    pub snippets: Vec<Snippet>,
}

/// What to put in a client's file in place of its servers. It holds no secret.
#[derive(Debug)]
pub struct Snippet {
    pub client: &'static str,
    pub file: String,
    pub text: String,
}

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum ImportError {
    #[error("{}: cannot be read: {cause}", file.display())]
    #[diagnostic(help("fix the file, or name only the other files"))]
    Unreadable { file: PathBuf, cause: io::Error },
    #[error("{}:{line}: {problem}", file.display())]
    #[diagnostic(help("fix that line, or name only the other files"))]
    Syntax { file: PathBuf, line: usize, problem: String },
    #[error("{0:?} is not an absolute path in UTF-8")]
    #[diagnostic(help("choose another folder for Warden's files"))]
    Path(PathBuf),
}

/// The clients' usual files that exist, the project's before the user's.
pub fn find(options: &Options) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for file in client::usual_files(options) {
        if file.is_file() && !files.contains(&file) {
            files.push(file);
        }
    }
    files
}

/// Earlier sources keep their servers' names where two collide.
pub fn plan(sources: &[PathBuf], options: &Options) -> Result<Plan, ImportError> {
    let (drafts, mut notes) = drafts(sources, options)?;
    let keys =
        [("agent.key", &options.api_key), ("launcher.key", &options.launcher_key), ("hook.key", &options.hook_key)]
            .map(|(name, key)| (options.secrets_dir.join(name), key.clone()));
    let key_files @ [key_file, ..] = keys.each_ref().map(|(file, _)| file.as_path());
    let declares_tools = sources.iter().any(|file| Client::of(file) == Some(Client::ClaudeCode))
        && drafts.iter().all(|draft| draft.name != hooks::TOOL_GROUP);
    let config_text = render::config(&drafts, key_files, declares_tools, options);
    let (mut secrets, mut folders, mut servers) = (Vec::new(), Vec::new(), Vec::new());
    for draft in drafts {
        let obstacle = draft.obstacle.iter().map(|obstacle| format!("commented out: {obstacle}"));
        notes.extend(obstacle.chain(draft.notes).map(|note| format!("{}: {note}", draft.name)));
        secrets.extend(draft.secrets);
        folders.extend(draft.grants.new_folder);
        servers.extend(draft.obstacle.is_none().then_some(draft.name));
    }
    notes.push(client::key_note(key_file));
    let notes = notes.iter().map(|note| render::yaml_escaped(note)).collect();
    let snippets = client::snippets(sources, key_file, options);
    Ok(Plan { config_text, keys, secrets, folders, servers, notes, snippets })
}

/// Whether `config_file` lies outside every folder that the servers need to write.
///
/// A plan is safe either way. But where this is false it can only grant what such a folder holds now, and the
/// server cannot add files to it, so another place for the file serves the user better.
pub fn safe_home(sources: &[PathBuf], options: &Options) -> Result<bool, ImportError> {
    let (drafts, _) = drafts(sources, options)?;
    Ok(!drafts.iter().any(|draft| draft.grants.wanted_config))
}

fn drafts(sources: &[PathBuf], options: &Options) -> Result<(Vec<Draft>, Vec<String>), ImportError> {
    for path in [&options.folder, &options.config_file, &options.home, &options.secrets_dir, &options.state_dir] {
        if path.is_relative() || path.to_str().is_none() {
            return Err(ImportError::Path(path.clone()));
        }
    }
    let mut notes = Vec::new();
    let entries = source::read_all(sources, options, &mut notes)?;
    Ok((draft::all(entries, options), notes))
}
