//! A call's arguments, flattened, and the part that each plays.

use std::{borrow::Cow, rc::Rc};

use warden_model::json::{Json, Kind};

use crate::language::name_words;

const CONTENT_KEYS: &[&str] = &[
    "body",
    "caption",
    "code",
    "comment",
    "content",
    "contents",
    "data",
    "description",
    "diff",
    "html",
    "markdown",
    "message",
    "note",
    "notes",
    "observations",
    "patch",
    "prompt",
    "summary",
    "text",
];
const PATH_KEYS: &[&str] =
    &["cwd", "dir", "directory", "file", "filename", "filepath", "files", "folder", "path", "paths", "workdir"];
/// The last words of keys whose values say where a call goes.
pub const ADDRESS_KEYS: &[&str] =
    &["domain", "endpoint", "host", "hostname", "href", "link", "uri", "uris", "url", "urls", "webhook"];
const COMMAND_KEYS: &[&str] = &["cmd", "command", "commands", "script"];
const DESTINATION_KEYS: &[&str] = &["dest", "destination", "dst", "new", "output", "save", "target", "to"];

const LONGEST_KEY: usize = 64;

#[derive(Clone)]
struct Place {
    key: Rc<[String]>,
    is_listed: bool,
    is_declared: bool,
}

pub struct Argument<'a> {
    /// The words of the nearest key above it.
    pub key: Rc<[String]>,
    pub text: Cow<'a, str>,
    pub role: Role,
    pub is_listed: bool,
    /// The tool's schema names it. A server may ignore any other, so those can only count against a call.
    pub is_declared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Content,
    Path,
    Address,
    Command,
    Id,
    Other,
}

impl<'a> Argument<'a> {
    pub fn all(arguments: Json<'a>, schema: Json<'_>) -> Vec<Self> {
        let mut all = Vec::new();
        for (key, value) in arguments.entries() {
            let is_declared = schema.get("properties").and_then(|properties| properties.get(&key)).is_some();
            collect(&Place { key: key_words(&key), is_listed: false, is_declared }, value, &mut all);
        }
        all
    }

    pub fn is_destination(&self) -> bool {
        self.key.iter().any(|word| DESTINATION_KEYS.contains(&word.as_str()))
    }

    /// Whether its key alone says that it is a path.
    pub fn is_named_path(&self, is_about_files: bool) -> bool {
        let last = self.key.last().map_or("", String::as_str);
        PATH_KEYS.contains(&last) || is_about_files && matches!(last, "source" | "src" | "destination" | "dest" | "dst")
    }

    /// Tools take a path under such a key, or the file's content.
    pub fn is_named_file(&self) -> bool {
        matches!(self.key.last().map(String::as_str), Some("file" | "files"))
    }

    /// The folder that the call works in.
    pub fn is_base(&self) -> bool {
        matches!(self.key.first().map(String::as_str), Some("cwd" | "repo" | "workdir" | "working"))
    }

    pub fn is_wildcard(&self) -> bool {
        matches!(&*self.text, "all" | "everyone" | "/" | "0.0.0.0/0") || self.text.ends_with('*')
    }
}

fn collect<'a>(place: &Place, value: Json<'a>, all: &mut Vec<Argument<'a>>) {
    match value.kind() {
        Kind::Object => {
            value.entries().for_each(|(key, inner)| collect(&Place { key: key_words(&key), ..*place }, inner, all))
        }
        Kind::Array => value.items().for_each(|item| collect(&Place { is_listed: true, ..place.clone() }, item, all)),
        Kind::Null | Kind::Bool => {}
        Kind::String | Kind::Number => {
            let (text, Place { key, is_listed, is_declared }) =
                (value.as_str().unwrap_or(value.raw().into()), place.clone());
            all.push(Argument { role: role(&key, text.trim()), key, text, is_listed, is_declared });
        }
    }
}

/// Of a long key, only the end is read.
fn key_words(key: &str) -> Rc<[String]> {
    name_words(&key[key.ceil_char_boundary(key.len().saturating_sub(LONGEST_KEY))..]).into()
}

/// The key's last word says most: `file_id` is an id, and `message_url` an address.
fn role(key: &[String], text: &str) -> Role {
    let last = key.last().map_or("", String::as_str);
    let is_token = !text.contains(char::is_whitespace);
    let scheme = text
        .split_once(":/")
        .map(|(scheme, _)| scheme)
        .filter(|scheme| scheme.bytes().all(|byte| byte.is_ascii_alphabetic()));
    match last {
        _ if COMMAND_KEYS.contains(&last) => Role::Command,
        _ if CONTENT_KEYS.contains(&last) => Role::Content,
        _ if scheme.is_some_and(|scheme| scheme.eq_ignore_ascii_case("file") || scheme.len() == 1) => Role::Path,
        _ if scheme.is_some() || ADDRESS_KEYS.contains(&last) || is_token && text.starts_with("www.") => Role::Address,
        "id" | "ids" | "number" => Role::Id,
        _ if PATH_KEYS.contains(&last) || last == "name" && key[0] == "file" => Role::Path,
        "source" | "src" | "destination" | "dest" | "dst" if text.contains(['/', '.']) && !text.contains('@') => {
            Role::Path
        }
        _ if is_token && ["/", "./", "../", "~/"].iter().any(|start| text.starts_with(start)) => Role::Path,
        _ => Role::Other,
    }
}
