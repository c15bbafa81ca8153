//! Holds as text. Whatever comes from the gateway follows a margin on a line of its own, with nothing in it hidden.

use std::{fmt::Write, iter::once};

use jiff::Timestamp;
use warden_model::json::{Document, Json, Kind};
use warden_registry::{Arguments, Grounds, Hold, Route, Signed, Status, TaskGrant};

use crate::terminal::visible;

/// Text is folded here, so that a terminal's own wrapping cannot put it where a label would stand.
const WIDTH: usize = 66;
const SUMMARY_WIDTH: usize = 100;

/// In lines. The start of anything longer may have left the screen.
const SCREENFUL: usize = 23;

pub fn summary(hold: &Hold) -> String {
    let route = &hold.call.route;
    let (Arguments::Whole(text) | Arguments::Cut { start: text, .. }) = &hold.call.arguments;
    let text = warden_receipts::Secrets::default().mask_text(text);
    let start: String = text.chars().take(SUMMARY_WIDTH).collect();
    let more = if start.len() < text.len() { "…" } else { "" };
    let causes: Vec<_> = hold.grounds.findings.iter().map(|concern| concern.cause.as_str()).collect();
    let (state, causes) = (state(hold), causes.join(", "));
    visible(&format!("{}  {state}  {}  {}  ({causes})  {start}{more}", hold.id, route.agent, route.action()))
}

/// Each field that a signature covers is named, so that a new one does not compile until it is shown.
pub fn whole(hold: &Hold) -> String {
    let Route { agent, user, task, manifest, method, folder, server: _, name: _ } = &hold.call.route;
    let Grounds {
        verdict,
        risk,
        objective,
        findings,
        factors,
        reads,
        writes,
        hosts,
        leaks,
        reaches_further,
        passage,
        policy,
    } = &hold.grounds;
    let mut out = row("Hold", [format!("{} ({})", hold.id, state(hold))]);
    out += &row("Agent", [agent]);
    out += &row("User", user);
    out += &row("Task", [task]);
    out += &row("Objective", objective.iter().flat_map(|objective| objective.split('\n')));
    out += &row("Pin", [manifest.to_string()]);
    out += &row("Policies", [policy.to_string()]);
    if let Some(passage) = passage {
        out += &row("Asked by", [format!("{} ({}), which said:", passage.source, passage.integrity.as_str())]);
        out += &row("Untrusted", passage.text.split('\n'));
    }
    let call_starts = out.len();
    out += &row("Call", [format!("{} ({method})", hold.call.route.action())]);
    out += &arguments(&hold.call.arguments);
    // The reasons come last, so that long arguments cannot scroll them away.
    out += &row("Folder", folder);
    for (label, list) in [("Reads", reads), ("Writes", writes), ("Hosts", hosts), ("Sends out", leaks)] {
        out += &row(label, list);
    }
    out += &row("Reach", reaches_further.then_some("it may act on more than the hosts and paths that it names"));
    out += &row("Risk", [once(risk.as_str()).chain(factors.iter().map(String::as_str)).collect::<Vec<_>>().join(", ")]);
    for concern in findings {
        let rule = concern.rule.iter().filter(|rule| !concern.reason.contains(*rule)).cloned();
        out += &row(verdict.as_str(), once(format!("{}: {}", concern.cause, concern.reason)).chain(rule));
    }
    let lines = out[call_starts..].lines().count();
    out + &row("Scroll up", (lines > SCREENFUL).then(|| format!("the call starts {lines} lines above this one")))
}

pub fn grant(signed: &Signed<TaskGrant>) -> String {
    let TaskGrant { task, server, name, place, waives, expires, reviewer, .. } = signed.unverified();
    let (id, waives) = (signed.id(), waives.join(", "));
    visible(&format!(
        "{id}  {place}  on {server}/{name}, for task {task}, despite {waives}; by {reviewer} until {expires:.0}"
    ))
}

/// JSON with a member on each line, and each value exactly as it was written.
pub fn indented(json: &str) -> String {
    let Ok(document) = Document::parse(json) else { return json.to_owned() };
    let mut out = String::new();
    indent(document.root(), 0, &mut out);
    out
}

fn arguments(arguments: &Arguments) -> String {
    match arguments {
        Arguments::Whole(text) => row("Arguments", indented(text).split('\n')),
        Arguments::Cut { start, .. } if start.is_empty() => {
            row("Arguments", ["not kept over the restart; they return when the agent retries"])
        }
        Arguments::Cut { start, bytes, .. } => {
            let limit = row("Too long", [format!("{bytes} bytes in all, so this call can only be denied")]);
            row("Arguments", [format!("{start}…")]) + &limit
        }
    }
}

fn row(label: &str, lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut out = String::new();
    for (index, line) in lines.into_iter().flat_map(|line| fold(&visible(line.as_ref()))).enumerate() {
        let _ = writeln!(out, "{:>9} │ {line}", if index == 0 { label } else { "" });
    }
    out
}

fn indent(value: Json<'_>, depth: usize, out: &mut String) {
    let children: Vec<_> = match value.kind() {
        Kind::Object => value.members().map(|(key, value)| (Some(key), value)).collect(),
        _ => value.items().map(|item| (None, item)).collect(),
    };
    if children.is_empty() {
        return out.push_str(value.raw());
    }
    let (open, close) = if value.is_object() { ('{', '}') } else { ('[', ']') };
    for (index, (key, child)) in children.into_iter().enumerate() {
        let _ = write!(out, "{}\n{}", if index == 0 { open } else { ',' }, "  ".repeat(depth + 1));
        out.extend(key.into_iter().flat_map(|key| [key.raw(), ": "]));
        indent(child, depth + 1, out);
    }
    let _ = write!(out, "\n{}{close}", "  ".repeat(depth));
}

/// Breaks after a space where it can. A character outside ASCII may be two columns wide.
fn fold(line: &str) -> Vec<String> {
    let width = |text: &str| text.chars().map(|letter| if letter.is_ascii() { 1 } else { 2 }).sum::<usize>();
    let (mut lines, mut current) = (Vec::new(), String::new());
    for letter in line.chars() {
        current.push(letter);
        if width(&current) > WIDTH {
            let last = current.len() - letter.len_utf8();
            let space = current[..last].rfind(' ').filter(|space| *space > WIDTH / 2);
            let rest = current.split_off(space.map_or(last, |space| space + 1));
            lines.push(std::mem::replace(&mut current, rest));
        }
    }
    lines.push(current);
    lines
}

fn state(hold: &Hold) -> String {
    let seconds = Timestamp::now().duration_until(hold.expires).as_secs().max(0);
    match hold.status {
        Status::Pending => format!("pending, {}m{:02}s left", seconds / 60, seconds % 60),
        status => status.as_str().to_owned(),
    }
}
