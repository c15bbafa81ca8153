//! One server as a client has it, whichever client that is.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde_json::{Map, Value};
use url::Url;

use super::{
    Options,
    client::KEY_VARIABLE,
    template::{Context, Piece, Template},
};
use crate::{load, variables};

/// Keys that change nothing about how a server is reached.
const DESCRIPTIVE_KEYS: &[&str] =
    &["description", "disabled", "enabled", "gallery", "name", "transport", "type", "version"];

pub struct Entry {
    pub name: String,
    pub server: Server,
    pub notes: Vec<String>,
    /// The folder that the client starts it in.
    pub base: PathBuf,
}

/// Equal when two clients have the same server.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Server {
    pub target: Target,
    /// The environment of a process, or the headers of a remote server.
    pub values: BTreeMap<String, Template>,
    pub enabled_tools: Option<Vec<String>>,
    pub disabled_tools: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Target {
    Process { command: Template, args: Vec<Template> },
    Remote { url: Template },
}

/// An entry's keys that are not yet carried over.
struct Unread<'a> {
    keys: Map<String, Value>,
    context: &'a Context<'a>,
}

impl Entry {
    /// The error says why it cannot be carried over.
    pub fn read(name: &str, written: &Value, context: &Context<'_>) -> Result<Self, String> {
        let keys = written.as_object().ok_or("it is not a server's settings")?.clone();
        let mut unread = Unread { keys, context };
        let (mut notes, mut base) = (Vec::new(), context.project.to_owned());
        let (target, values) = if let Some(command) = unread.text("command")? {
            if let Some(cwd) = unread.text("cwd")? {
                base = resolve(
                    Template::read(&cwd, context).literal().ok_or("its `cwd` depends on a variable")?,
                    &base,
                    context.home,
                );
                notes.push("it starts in the folder of warden.yaml, not in its `cwd`; paths in its arguments are made absolute".to_owned());
            }
            (unread.process(command, &base)?, unread.environment()?)
        } else {
            let url = unread.text("url")?.or(unread.text("serverUrl")?).ok_or("it has no `command` or `url`")?;
            (Target::Remote { url: Template::read(&url, context) }, unread.headers(&mut notes)?)
        };
        let (enabled_tools, disabled_tools) =
            (unread.list("enabled_tools")?, unread.list("disabled_tools")?.unwrap_or_default());
        for (key, _) in
            unread.keys.iter().filter(|(key, value)| !DESCRIPTIVE_KEYS.contains(&key.as_str()) && !is_blank(value))
        {
            notes.push(format!("`{key}` is not carried over{}", advice(key)));
        }
        Ok(Self {
            name: name.to_owned(),
            server: Server { target, values, enabled_tools, disabled_tools },
            notes,
            base,
        })
    }

    pub fn leads_to_warden(&self, options: &Options) -> bool {
        let is_listener = |text: &Template| {
            Url::parse(text.start()).is_ok_and(|url| {
                let same_host = load::is_loopback(&url) || url.authority() == options.listen.to_string();
                same_host && url.port_or_known_default() == Some(options.listen.port())
            })
        };
        let uses_key = |piece: &Piece| matches!(piece, Piece::Variable { name, .. } if name == KEY_VARIABLE);
        match &self.server.target {
            Target::Remote { url } => {
                is_listener(url) || self.server.values.values().flat_map(|value| &value.0).any(uses_key)
            }
            Target::Process { command, args } => {
                let program = Path::new(command.start());
                let is_warden = program.ends_with("warden") || program == options.warden_program;
                (is_warden && args.first().is_some_and(|first| first.start() == "stdio"))
                    || args.iter().any(is_listener)
            }
        }
    }
}

/// `text` as an absolute path.
pub fn resolve(text: &str, base: &Path, home: &Path) -> PathBuf {
    Path::new(text).strip_prefix("~").map_or_else(|_| base.join(text), |rest| home.join(rest)).components().collect()
}

impl Unread<'_> {
    fn process(&mut self, command: String, base: &Path) -> Result<Target, String> {
        let mut words = vec![command];
        words.extend(self.list("args")?.unwrap_or_default());
        let words = unwrap_command_line(words);
        let mut words = words.iter().map(|word| anchor(Template::read(word, self.context), base));
        let command = words.next().ok_or("its `command` is empty")?;
        Ok(Target::Process { command, args: words.collect() })
    }

    fn environment(&mut self) -> Result<BTreeMap<String, Template>, String> {
        // Codex takes a name, or a table that has one.
        for item in self.keys.get_mut("env_vars").and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(name) = item.get("name") {
                *item = name.clone();
            }
        }
        let passed =
            self.list("env_vars")?.unwrap_or_default().into_iter().map(|name| Ok((name.clone(), variable("", name)?)));
        let mut values = passed.collect::<Result<BTreeMap<_, _>, String>>()?;
        values.extend(self.map("env")?.into_iter().map(|(name, value)| (name, Template::read(&value, self.context))));
        Ok(values)
    }

    fn headers(&mut self, notes: &mut Vec<String>) -> Result<BTreeMap<String, Template>, String> {
        let mut values = BTreeMap::new();
        for (name, value) in self.map("headers")?.into_iter().chain(self.map("http_headers")?) {
            values.insert(name, Template::read(&value, self.context));
        }
        for (name, source) in self.map("env_http_headers")? {
            values.insert(name, variable("", source)?);
        }
        if let Some(source) = self.text("bearer_token_env_var")? {
            values.insert("Authorization".to_owned(), variable("Bearer ", source)?);
        }
        let own = values.extract_if(.., |name, _| load::is_own_header(&name.to_lowercase()));
        notes.extend(own.map(|(name, _)| format!("the header `{name}` is dropped, as Warden sets it")));
        Ok(values)
    }

    fn take(&mut self, key: &str) -> Option<Value> {
        self.keys.shift_remove(key).filter(|value| !value.is_null())
    }

    fn text(&mut self, key: &str) -> Result<Option<String>, String> {
        self.take(key).filter(|value| value != "").map(|value| scalar(value, key)).transpose()
    }

    fn list(&mut self, key: &str) -> Result<Option<Vec<String>>, String> {
        match self.take(key) {
            None => Ok(None),
            Some(Value::Array(items)) => {
                items.into_iter().map(|item| scalar(item, key)).collect::<Result<_, _>>().map(Some)
            }
            Some(_) => Err(format!("its `{key}` is not a list")),
        }
    }

    /// VS Code unsets a variable with `null`, and a tool process starts with none.
    fn map(&mut self, key: &str) -> Result<Vec<(String, String)>, String> {
        match self.take(key) {
            None => Ok(Vec::new()),
            Some(Value::Object(members)) => {
                let set = members.into_iter().filter(|(_, value)| !value.is_null());
                set.map(|(name, value)| Ok((name, scalar(value, key)?))).collect()
            }
            Some(_) => Err(format!("its `{key}` is not a set of names and values")),
        }
    }
}

fn scalar(value: Value, key: &str) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text),
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        _ => Err(format!("its `{key}` holds something other than text")),
    }
}

fn variable(prefix: &str, name: String) -> Result<Template, String> {
    if !variables::is_name(&name) {
        return Err("it has a value where the name of a variable belongs".to_owned());
    }
    Ok([Piece::Text(prefix.to_owned()), Piece::Variable { name, default: None }].into_iter().collect())
}

/// Undoes what Windows needs, and splits a whole command line that is given as `command`.
fn unwrap_command_line(words: Vec<String>) -> Vec<String> {
    let is_cmd =
        |word: &str| word.rsplit('\\').next().is_some_and(|name| matches!(&*name.to_lowercase(), "cmd" | "cmd.exe"));
    let split = |words: Vec<String>| match words.as_slice() {
        [line] if line.contains(' ') && !Path::new(line).exists() => shlex::split(line).unwrap_or(words),
        _ => words,
    };
    let mut words = split(words);
    if words.first().is_some_and(|first| is_cmd(first))
        && let Some(switch) = words.iter().position(|word| word.eq_ignore_ascii_case("/c"))
    {
        words = split(words.split_off(switch + 1));
    }
    if let Some(program) = words.first_mut().filter(|program| !program.contains('/'))
        && let Some(stem) = program.strip_suffix(".cmd").or(program.strip_suffix(".exe"))
    {
        *program = stem.rsplit('\\').next().unwrap_or(stem).to_owned();
    }
    words
}

/// Warden starts a server in another folder than its client did, so a word that is a relative path is made absolute.
fn anchor(word: Template, base: &Path) -> Template {
    let is_relative_path = |text: &&str| {
        Path::new(text).is_relative()
            && (text.starts_with("./") || (text.contains(['/', '.']) && base.join(text).exists()))
    };
    let path = word.literal().filter(is_relative_path).map(|text| base.join(text).components().collect::<PathBuf>());
    path.map_or(word, |path| Template::path(&path))
}

fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty)
}

fn advice(key: &str) -> &'static str {
    match key {
        "envFile" => ": put its variables under `env` or `env_files`",
        "oauth" | "auth" | "headersHelper" | "bearer_token" => {
            ": give Warden a credential of its own, under `oauth` or `header_files`"
        }
        "timeout" | "tool_timeout_sec" => ": set `timeout` if ten minutes do not suit",
        _ => "",
    }
}
