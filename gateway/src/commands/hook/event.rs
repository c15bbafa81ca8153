//! What a client sends to its hook. Cursor and VS Code also run Claude Code's hooks, so one reader takes every form.

use std::io::Read;

use miette::{IntoDiagnostic, bail, ensure, miette};
use serde::{Deserialize, de::DeserializeOwned};
use warden_config::import::hooks::HookClient;

/// Cursor starts its input with one.
pub const BYTE_ORDER_MARK: &str = "\u{feff}";
const LARGEST_EVENT: u64 = 256 << 20;

/// How Claude Code begins the turns that it writes itself, for the versions that send no `source`.
const MACHINE_OPENINGS: [&str; 7] = [
    "<task-notification",
    "<system-reminder",
    "<teammate-message",
    "<cross-session-message",
    "<agent-message",
    "<channel ",
    "[SYSTEM NOTIFICATION",
];

pub enum Event {
    Prompt(String),
    /// A turn that the client or a model wrote, such as a subagent's orders or its report. It must anchor nothing.
    AgentsPrompt,
}

#[derive(Deserialize)]
struct Input {
    hook_event_name: Option<String>,
    /// As VS Code has also spelled it.
    #[serde(rename = "hookEventName")]
    camel_event_name: Option<String>,
    prompt: Option<String>,
    source: Option<String>,
    /// Set inside a subagent.
    agent_id: Option<String>,
}

impl Event {
    pub fn read(input: impl Read) -> miette::Result<Self> {
        let input: Input = parse(&mut read_input(input)?).ok_or_else(|| miette!("its input is not a hook's JSON"))?;
        let name = input.hook_event_name.as_ref().or(input.camel_event_name.as_ref());
        let is_prompt = name.is_some_and(|name| HookClient::ALL.iter().any(|client| client.prompt_event() == name));
        let Some(text) = input.prompt.filter(|_| is_prompt) else {
            bail!("it takes only the event for a submitted prompt; remove it from the others");
        };
        let is_the_persons = input.agent_id.is_none_or(|id| id.is_empty())
            && matches!(input.source.as_deref(), None | Some("user" | "sdk"))
            && !MACHINE_OPENINGS.iter().any(|opening| text.trim_start().starts_with(opening));
        Ok(if is_the_persons { Self::Prompt(text) } else { Self::AgentsPrompt })
    }
}

pub fn read_input(input: impl Read) -> miette::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let size = input.take(LARGEST_EVENT + 1).read_to_end(&mut bytes).into_diagnostic()?;
    ensure!(size as u64 <= LARGEST_EVENT, "the client sent more than 256 MiB");
    Ok(bytes)
}

/// JavaScript can send half of a surrogate pair, which becomes U+FFFD here as it does when a tool writes it out.
pub fn parse<T: DeserializeOwned>(json: &mut [u8]) -> Option<T> {
    let unit = |json: &[u8], at: usize| {
        u16::from_str_radix(str::from_utf8(json.get(at..at + 6)?.strip_prefix(b"\\u")?).ok()?, 16).ok()
    };
    let mut at = 0;
    while let Some(gap) = json.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += gap;
        at += match (unit(json, at), unit(json, at + 6)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => 12,
            (Some(0xd800..=0xdfff), _) => {
                json[at + 2..at + 6].copy_from_slice(b"fffd");
                6
            }
            _ => 2,
        };
    }
    // serde's own message could quote a prompt or a secret.
    warden_model::json::deserialize(json.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(json)).ok()
}
