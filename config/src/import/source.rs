//! Finds the servers in a client's file.

use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use jsonc_parser::JsonValue;
use serde_json::{Map, Value};

use super::{Client, Entry, ImportError, Options, client, template::Context};
use crate::text_file;

/// Claude Code keeps much else in its user file.
const LARGEST_SOURCE: ByteSize = ByteSize::mib(64);
const BLOCKS: [&str; 4] = ["/mcpServers", "/servers", "/mcp/servers", "/mcp_servers"];

struct Source {
    file: PathBuf,
    client: Option<Client>,
    root: Value,
}

/// The servers that are switched on and do not lead to Warden. `notes` tells of the rest.
pub fn read_all(files: &[PathBuf], options: &Options, notes: &mut Vec<String>) -> Result<Vec<Entry>, ImportError> {
    let sources = files.iter().map(|file| Source::read(&options.folder.join(file))).collect::<Result<Vec<_>, _>>()?;
    let switched_off = switched_off_in_claude_code(&sources, options)?;
    let mut entries = Vec::new();
    for source in &sources {
        let file = source.file.display();
        let context = Context {
            expands: source.client.is_none_or(Client::expands_variables),
            project: client::project_of(&source.file, options),
            home: &options.home,
            inputs: source.root.get("inputs").unwrap_or(&source.root["mcp"]["inputs"]),
        };
        if source.servers(options).next().is_none() {
            notes.push(format!("{file} has no servers under `mcpServers`, `servers` or `mcp_servers`"));
        }
        for (name, written) in source.servers(options) {
            let off = written["disabled"] == true
                || written["enabled"] == false
                || (source.client == Some(Client::ClaudeCode) && switched_off.iter().any(|off| off == name));
            let entry = if off { Err("it is disabled".to_owned()) } else { Entry::read(name, written, &context) };
            match entry {
                Ok(entry) if entry.leads_to_warden(options) => {
                    notes.push(format!("{name} in {file} is left out: it is Warden"))
                }
                Ok(entry) => entries.push(entry),
                Err(reason) => notes.push(format!("{name} in {file} is left out: {reason}")),
            }
        }
    }
    Ok(entries)
}

/// Its settings and its user file both switch off servers that another file lists.
fn switched_off_in_claude_code(sources: &[Source], options: &Options) -> Result<Vec<Value>, ImportError> {
    let mut lists = Vec::new();
    for source in sources.iter().filter(|source| source.client == Some(Client::ClaudeCode)) {
        lists.extend(["disabledMcpServers", "disabledMcpjsonServers"].map(|key| source.project(options)[key].clone()));
        let settings = client::claude_code_settings(client::project_of(&source.file, options), options);
        for file in settings.iter().filter(|file| file.is_file()) {
            lists.push(Source::read(file)?.root["disabledMcpjsonServers"].clone());
        }
    }
    Ok(lists.iter().filter_map(Value::as_array).flatten().cloned().collect())
}

impl Source {
    fn read(file: &Path) -> Result<Self, ImportError> {
        let text = text_file::read(file, LARGEST_SOURCE)
            .map_err(|cause| ImportError::Unreadable { file: file.into(), cause })?;
        let client = Client::of(file);
        // Each parser's full message may quote the line, and a secret with it.
        let root = if client == Some(Client::Codex) {
            toml::from_str(&text).map_err(|error| {
                let before = text.bytes().take(error.span().unwrap_or_default().start);
                (1 + before.filter(|&byte| byte == b'\n').count(), error.message().to_owned())
            })
        } else {
            let parsed = jsonc_parser::parse_to_value(&text, &Default::default());
            parsed
                .map(|root| root.map(plain).unwrap_or_default())
                .map_err(|error| (error.line_display(), error.kind().to_string()))
        };
        let root = root.map_err(|(line, problem)| ImportError::Syntax { file: file.into(), line, problem })?;
        Ok(Self { file: file.into(), client, root })
    }

    /// What Claude Code's user file holds for this project alone.
    fn project(&self, options: &Options) -> &Value {
        let projects = &self.root["projects"];
        options.folder.ancestors().find_map(|folder| projects.get(folder.to_str()?)).unwrap_or(&Value::Null)
    }

    fn servers(&self, options: &Options) -> impl Iterator<Item = (&String, &Value)> {
        let blocks = BLOCKS.iter().filter_map(|block| self.root.pointer(block));
        self.project(options).get("mcpServers").into_iter().chain(blocks).filter_map(Value::as_object).flatten()
    }
}

/// A number becomes the text that it was typed as, since that is how a server would get it.
fn plain(value: JsonValue<'_>) -> Value {
    match value {
        JsonValue::Null => Value::Null,
        JsonValue::Boolean(value) => value.into(),
        JsonValue::Number(text) => text.into(),
        JsonValue::String(text) => text.into(),
        JsonValue::Array(items) => items.into_iter().map(plain).collect(),
        JsonValue::Object(members) => {
            members.into_iter().map(|(key, value)| (key.into_owned(), plain(value))).collect::<Map<_, _>>().into()
        }
    }
}
