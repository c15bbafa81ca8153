//! `watchtower`, and its producers.

use std::{collections::BTreeMap, time::Duration};

use warden_registry::Plane;

use super::{
    Reader,
    callers::{Servers, scope},
    is_plain_name,
    reader::by_name,
};
use crate::{
    Agent, Producer, WatchTower,
    document::{self, Located, Text},
    error::{Problem, naming, suggest},
};

const DEFAULT_CROSSINGS: usize = 3;
const DEFAULT_QUEUE: usize = 1 << 16;
const DEFAULT_SLACK: Duration = Duration::from_secs(2);

pub fn read(
    reader: &Reader<'_>,
    written: &document::WatchTower,
    servers: &Servers,
    agents: &BTreeMap<String, Agent>,
) -> Result<WatchTower, Problem> {
    let count = |text, range| reader.within(text, "a whole number", range, 8);
    Ok(WatchTower {
        mode: reader.choice(&written.mode)?.unwrap_or_default(),
        crossings: count(&written.crossings, 1..=64)?.unwrap_or(DEFAULT_CROSSINGS),
        queue: count(&written.queue, 1..=1 << 22)?.unwrap_or(DEFAULT_QUEUE),
        producers: by_name(&written.producers, |name, written| {
            if !is_plain_name(&name.value) {
                return Err(name.span.problem("not a producer's name", "use up to 64 letters, digits and `-_.@`"));
            }
            Ok((name.value.to_string(), producer(reader, written, servers, agents)?))
        })?,
    })
}

fn producer(
    reader: &Reader<'_>,
    written: &document::Producer,
    servers: &Servers,
    agents: &BTreeMap<String, Agent>,
) -> Result<Producer, Problem> {
    // Not shown, in case the private key was pasted in its place.
    let unfit = |_| written.key.span.problem("not a producer's key", "paste what `warden watchtower keygen` printed");
    let planes = Plane::ALL.map(|plane| (plane.as_str(), plane));
    let agents: Vec<_> = agents.keys().map(|name| (name.as_str(), name.clone())).collect();
    Ok(Producer {
        key: reader.string(&written.key)?.trim().parse().map_err(unfit)?,
        planes: some_of(reader, &written.planes, "plane", &planes)?,
        agents: some_of(reader, &written.agents, "agent", &agents)?,
        explained_by: reader.optional(&written.explained_by, |reader, tools| scope(reader, tools, servers))?,
        slack: reader.optional(&written.slack, Reader::duration)?.unwrap_or(DEFAULT_SLACK),
    })
}

fn some_of<T: Clone>(
    reader: &Reader<'_>,
    written: &Located<Vec<Text>>,
    noun: &str,
    known: &[(&str, T)],
) -> Result<Vec<T>, Problem> {
    if written.value.is_empty() {
        return Err(written.span.problem(format!("this producer has no {noun} to report on"), "list at least one"));
    }
    reader.each(&written.value, |reader, text| {
        let word = reader.string(text)?;
        known.iter().find(|(name, _)| *name == word).map(|(_, value)| value.clone()).ok_or_else(|| {
            let help = suggest(&word, known.iter().map(|(name, _)| *name));
            text.span.problem(naming(&format!("unknown {noun}"), &text.value), help).shown()
        })
    })
}
