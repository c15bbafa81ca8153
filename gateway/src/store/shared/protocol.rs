//! What `book.lua` is asked, and what it answers.

use serde::{Deserialize, Serialize};

use super::redis::Script;

/// Books are spread over this many hash tags. Each has a seal, whose absence shows that its shard has lost data.
pub const PARTS: usize = 256;

/// Where a book is.
#[derive(Clone)]
pub struct Place {
    pub part: u8,
    pub name: String,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    /// Gives the part's seal, after setting it if there is none.
    Seal,
    /// Sets a new seal, whatever was there.
    Reseal,
    /// Checks that the shard is fit to use.
    Inspect,
    Confirm,
    Fetch,
    Scan,
    /// Makes a family's book, unless one is there.
    Found,
    /// Reads what is new, and writes.
    #[default]
    Exchange,
    /// An exchange that also asks for the turn.
    Take,
    /// Prolongs the turn.
    Keep,
    /// An exchange that ends the turn, and does nothing if another replica has had it since.
    Yield,
}

#[derive(Default, Serialize)]
pub struct Ask<'a> {
    pub op: Op,
    pub seal: &'a str,
    pub writer: &'a str,
    /// A writer whose latest write to the part is known to have brought its count to `least` or more.
    pub witness: &'a str,
    pub least: u64,
    /// For a family's book, its root's id.
    pub birth: &'a str,
    pub is_logged: bool,
    pub cursor: &'a str,
    pub turn: &'a str,
    /// In milliseconds.
    pub lease: u64,
    pub ends: bool,
    /// In seconds from a write, or 0 for ever.
    pub life: u64,
    pub news: &'a str,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Done,
    /// The family has ended.
    Gone,
    /// The turn had run out.
    Late,
    #[default]
    Lost,
    Follower,
    Evicting,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Answer {
    pub outcome: Outcome,
    pub seal: String,
    /// The family that has the book now, if any.
    pub birth: String,
    pub cursor: String,
    /// `records` are all that there are.
    pub is_whole: bool,
    pub has_turn: bool,
    /// The part's count, if this was a write.
    pub writes: u64,
    /// Names the primary's stream of writes. Empty if no replica follows it.
    pub history: String,
    #[serde(skip)]
    pub records: Vec<(String, Option<String>)>,
}

impl Place {
    pub fn named(name: &str) -> Self {
        Self { part: warden_model::Digest::of(name).0[0], name: name.to_owned() }
    }

    /// One in each part.
    pub fn parts() -> impl Iterator<Item = Self> {
        (0..=u8::MAX).map(|part| Self { part, name: String::new() })
    }

    pub fn script(&self, ask: &Ask<'_>, mut arguments: Vec<String>) -> Script {
        let Self { part, name } = self;
        let key = |what| format!("warden:{{{part}}}:{name}:{what}");
        arguments.insert(0, serde_json::to_string(ask).unwrap_or_default());
        let seal = format!("warden:{{{part}}}:seal");
        Script { keys: [seal, key("records"), key("log"), key("turn"), key("heir")], arguments }
    }
}

impl Answer {
    pub fn parse(reply: Vec<String>) -> Result<Self, String> {
        let mut reply = reply.into_iter();
        let answer = serde_json::from_str(&reply.next().unwrap_or_default()).map_err(|error| error.to_string())?;
        let pair = || Some((reply.next()?, Some(reply.next()?).filter(|json| !json.is_empty())));
        Ok(Self { records: std::iter::from_fn(pair).collect(), ..answer })
    }
}
