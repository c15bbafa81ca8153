//! What a server touched, and which calls were running at the time.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    path::PathBuf,
};

use serde_json::Value;
use warden_enforcer::Touch;
use warden_model::tidy;

use super::folders::Paths;

/// A longer argument is content, and names no file or host.
const LONGEST_NAME: usize = 4096;

pub struct Diary {
    /// Where the server starts a relative path.
    base: PathBuf,
    pub calls: Vec<Call>,
    /// A new one begins whenever a call starts or ends.
    pub spells: Vec<Spell>,
    pub escapes: BTreeSet<String>,
    /// By request id, as places in `calls`.
    running: BTreeMap<String, usize>,
}

pub struct Call {
    pub tool: String,
    pub arguments: Vec<Argument>,
}

pub struct Argument {
    /// As in a template: `outer.inner`.
    pub name: String,
    pub text: String,
    /// The file that it named, if there was one before or after the call.
    pub path: Option<PathBuf>,
}

#[derive(Default)]
pub struct Spell {
    /// As places in `Diary::calls`.
    pub calls: Vec<usize>,
    pub files: Paths,
    pub peers: BTreeSet<SocketAddr>,
    /// In the order that they were first looked up.
    pub names: Vec<String>,
}

impl Diary {
    pub fn new(base: PathBuf) -> Self {
        Self {
            base,
            calls: Vec::new(),
            spells: vec![Spell::default()],
            escapes: BTreeSet::new(),
            running: BTreeMap::new(),
        }
    }

    pub fn touch(&mut self, touch: Touch) {
        let Some(spell) = self.spells.last_mut() else { return };
        match touch {
            Touch::File(path, access) => spell.files.add(path, access),
            Touch::Peer(peer) => _ = spell.peers.insert(peer),
            Touch::Name(name) if spell.names.last() != Some(&name) => spell.names.push(name),
            Touch::Name(_) => {}
            Touch::Escape(target) => _ = self.escapes.insert(target),
        }
    }

    pub fn client_said(&mut self, message: &Value) {
        let params = &message["params"];
        if let (Some("tools/call"), Some(tool)) = (message["method"].as_str(), params["name"].as_str()) {
            let mut arguments = Vec::new();
            gather("", &params["arguments"], &mut arguments);
            self.running.insert(message["id"].to_string(), self.calls.len());
            self.calls.push(Call { tool: tool.to_owned(), arguments });
            self.turn_page(self.calls.len() - 1);
        } else if message["method"] == "notifications/cancelled" {
            self.end(&params["requestId"]);
        }
    }

    pub fn server_said(&mut self, message: &Value) {
        if message.get("method").is_none() {
            self.end(&message["id"]);
        }
    }

    fn end(&mut self, id: &Value) {
        if let Some(call) = self.running.remove(&id.to_string()) {
            self.turn_page(call);
        }
    }

    fn turn_page(&mut self, call: usize) {
        for argument in self.calls[call].arguments.iter_mut().filter(|argument| argument.path.is_none()) {
            // By its spelling, as the gateway will take it.
            let path = tidy(&self.base.join(&argument.text));
            argument.path = path.exists().then_some(path);
        }
        self.spells.push(Spell { calls: self.running.values().copied().collect(), ..Spell::default() });
    }
}

fn gather(name: &str, value: &Value, found: &mut Vec<Argument>) {
    match value {
        Value::String(text) if !name.is_empty() && (1..LONGEST_NAME).contains(&text.len()) => {
            found.push(Argument { name: name.to_owned(), text: text.clone(), path: None });
        }
        Value::Array(items) => items.iter().for_each(|item| gather(name, item, found)),
        Value::Object(members) => {
            let fits_a_template =
                |key: &str| !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
            for (key, inner) in members.iter().filter(|(key, _)| fits_a_template(key)) {
                gather(format!("{name}.{key}").trim_start_matches('.'), inner, found);
            }
        }
        _ => {}
    }
}
