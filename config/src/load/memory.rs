//! A server's `memory`, laid over its profile's.

use super::Reader;
use crate::{
    Memory,
    document::{self, Located, MemoryKind, Text, Unlabelled, WordOr},
    error::Problem,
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
