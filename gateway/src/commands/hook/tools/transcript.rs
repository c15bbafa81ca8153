//! Claude Code's record of a session, which has each result as the model was given it.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
};

use memchr::memmem::Finder;
use serde_json::Value;

use crate::commands::hook::event::parse;

/// The results of these calls, by id, in the session or in its subagents.
pub fn results(transcript: &Path, ids: &[String]) -> Vec<(String, Value)> {
    if ids.is_empty() {
        return Vec::new();
    }
    let finders: Vec<_> = ids.iter().map(Finder::new).collect();
    let subagents = transcript.with_extension("").join("subagents").read_dir().into_iter().flatten().flatten();
    let files = subagents.map(|entry| entry.path()).chain([transcript.to_owned()]).filter_map(|it| File::open(it).ok());
    let lines = files.flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
    let entries = lines
        .filter(|line| finders.iter().any(|id| id.find(line).is_some()))
        .filter_map(|mut line| parse::<Value>(&mut line));
    let blocks = entries.flat_map(|entry| entry["message"]["content"].as_array().cloned().unwrap_or_default());
    let result = |block: Value| {
        let id = ids.iter().find(|id| block["type"] == "tool_result" && block["tool_use_id"] == id.as_str())?;
        Some((id.clone(), block["content"].clone()))
    };
    blocks.filter_map(result).collect()
}
