//! A server's `memory`, laid over its profile's.

use std::collections::BTreeMap;

use super::Reader;
use crate::{
    Agent, Memory, Server, Transport,
    document::{self, Document, Located, MemoryKind, Text, Unlabelled, WordOr},
    error::{Problem, naming, suggest},
};

pub fn read(
    reader: &Reader<'_>,
    written: Option<&Located<WordOr<Unlabelled, document::Memory>>>,
    known: Option<Memory>,
) -> Result<Option<Memory>, Problem> {
    let Some(Located { value, span }) = written else { return Ok(known) };
    let written = match value {
        WordOr::Word(word) => return reader.variant(&word.0, *span).map(|Unlabelled::None| None),
        WordOr::Full(written) => written,
    };
    let names = |tools: &Option<Vec<Text>>| reader.optional(tools, |reader, tools| reader.each(tools, Reader::filled));
    let (write, read, known) = (names(&written.write)?, names(&written.read)?, known.unwrap_or_default());
    let tolerance = reader.within(&written.tolerance, "a share", 0.0..=0.5, 0.25)?;
    let memory = Memory {
        named: write.iter().chain(&read).flatten().cloned().collect(),
        write: write.unwrap_or(known.write),
        read: read.unwrap_or(known.read),
        is_workspace: reader.choice(&written.kind)?.map_or(known.is_workspace, |kind| kind == MemoryKind::Files),
        is_shared: written.shared,
        tolerance: tolerance.unwrap_or(known.tolerance),
    };
    if memory.write.is_empty() && memory.read.is_empty() {
        return Err(span.problem("this `memory` marks no tools", "write `memory: {write: [TOOL], read: [TOOL]}`"));
    }
    Ok(Some(memory))
}

/// Settles whose each memory server's configured file is. With several agents and no `owner`, it is nobody's.
pub fn choose_owners(
    reader: &Reader<'_>,
    document: &Document,
    servers: &mut BTreeMap<String, Server>,
    agents: &BTreeMap<String, Agent>,
) -> Result<(), Problem> {
    for (key, written) in &document.servers {
        let name = &*key.value;
        let named = match written.memory.as_ref().map(|memory| &memory.value) {
            Some(WordOr::Full(memory)) => memory.owner.as_ref(),
            _ => None,
        };
        let users: Vec<_> = agents.iter().filter(|(_, it)| it.tools.touches(name)).map(|(it, _)| it.as_str()).collect();
        let owner = match named {
            Some(text) => Some(reader.filled(text)?),
            None => users.first().filter(|_| users.len() == 1).map(|only| (*only).to_owned()),
        };
        // The executor reads the config without its agents.
        if let Some((text, owner)) = named.zip(owner.as_deref())
            && !agents.is_empty()
            && !users.contains(&owner)
        {
            let message = naming("this server is not among the `tools` of the agent", owner);
            return Err(text.span.problem(message, suggest(owner, users)).shown());
        }
        match (servers.get_mut(name).map(|server| &mut server.transport), named) {
            (Some(Transport::Process(process)), _) if process.graph_file.is_some() => process.graph_owner = owner,
            (_, Some(text)) => {
                let help = "remove it; it is for the reference memory server, in a sandbox, with `MEMORY_FILE_PATH`";
                return Err(text.span.problem("this server has no file for each caller, so no `owner`", help).shown());
            }
            (_, None) => {}
        }
    }
    Ok(())
}
