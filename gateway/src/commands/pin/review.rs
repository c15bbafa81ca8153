//! Shows the operator what signing a manifest would accept.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use serde_json::Value;
use similar::TextDiff;
use warden_model::{
    Digest, Risk,
    json::{Document, Json},
};
use warden_pipeline::Definition;
use warden_registry::{Manifest, SandboxCeiling};

use crate::{catalog::Tool, terminal::printable};

/// A part of a manifest that is reviewed as one.
struct Part {
    digest: Digest,
    /// For a part that is new: a heading's remark, and what the model will read.
    remark: String,
    summary: String,
    /// For a part that has changed.
    detail: String,
    /// Shown for both.
    warning: String,
}

/// Not text, in which a tool could take another part's name and so go unshown.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Heading {
    Server,
    /// With the revision only for a second entry.
    Tool(String, Option<String>),
}

impl Heading {
    fn text(&self) -> String {
        match self {
            Self::Server => "(server)".into(),
            Self::Tool(name, None) => printable(name),
            Self::Tool(name, Some(revision)) => printable(&format!("{name} (in {revision})")),
        }
    }
}

/// Prints what differs from `previous`, and says whether anything does.
pub fn show(manifest: &Manifest, previous: Option<&Manifest>) -> io::Result<bool> {
    let (new, old) = (parts(manifest), previous.map(parts).unwrap_or_default());
    let has_changed =
        !new.iter().map(|(name, part)| (name, part.digest)).eq(old.iter().map(|(name, part)| (name, part.digest)));
    let tools = manifest.listings.first().map_or(0, |listing| listing.tools.len());
    let standing = if previous.is_none() {
        "new"
    } else if has_changed {
        "changed"
    } else {
        "unchanged"
    };
    let mut out = io::stdout().lock();
    writeln!(out, "{}: {tools} {}, {standing}", manifest.server, if tools == 1 { "tool" } else { "tools" })?;
    for (name, part) in &new {
        let (mark, text) = match old.get(name) {
            None => ('+', part.summary.clone()),
            Some(before) if before.digest == part.digest => continue,
            Some(before) => {
                let diff = TextDiff::from_lines(&before.detail, &part.detail);
                ('~', diff.unified_diff().context_radius(2).missing_newline_hint(false).to_string())
            }
        };
        writeln!(out, "  {mark} {} {}", name.text(), part.remark)?;
        (text + &part.warning)
            .split('\n')
            .filter(|line| !line.trim().is_empty())
            .try_for_each(|line| writeln!(out, "      {}", printable(line)))?;
    }
    old.keys().filter(|name| !new.contains_key(*name)).try_for_each(|name| writeln!(out, "  - {}", name.text()))?;
    Ok(has_changed)
}

fn parts(manifest: &Manifest) -> BTreeMap<Heading, Part> {
    let mut parts = BTreeMap::from([(Heading::Server, server_part(manifest))]);
    for listing in &manifest.listings {
        for (definition, _) in listing.tools.iter().filter_map(|tool| Tool::vet(tool.get()).ok()) {
            let name = definition.name().into_owned();
            let part = tool_part(&definition, manifest.tiers.get(&name).copied().unwrap_or_default());
            // A tool gets a second entry only if the two eras differ on it.
            let first = Heading::Tool(name.clone(), None);
            match parts.get(&first) {
                None => parts.insert(first, part),
                Some(newer) if newer.digest != part.digest => {
                    parts.insert(Heading::Tool(name, Some(listing.revision.clone())), part)
                }
                Some(_) => None,
            };
        }
    }
    parts
}

fn server_part(manifest: &Manifest) -> Part {
    let package = manifest.installation.as_ref().and_then(|installation| installation.package.as_ref());
    let mut summary =
        package.map_or_else(|| manifest.source.clone(), |package| format!("{} {}", package.name, package.version));
    let reach = manifest.sandbox.iter().flat_map(SandboxCeiling::lines).map(|line| format!("Sandbox: {line}\n"));
    let reach: String = reach.collect();
    summary.extend(["\n", &reach]);
    let mut instructions: Vec<_> =
        manifest.listings.iter().filter_map(|listing| listing.instructions.as_deref()).collect();
    instructions.dedup();
    let quoted = Document::parse(serde_json::to_vec(&instructions).unwrap_or_default());
    let warning = quoted.map(|quoted| poison_warning(quoted.root())).unwrap_or_default();
    summary.extend(instructions.into_iter().flat_map(|text| ["\nInstructions: ", text]));
    let mut rest = Manifest { sandbox: None, tiers: BTreeMap::new(), ..manifest.clone() };
    rest.listings.iter_mut().for_each(|listing| listing.tools.clear());
    let detail = reach + &pretty(&serde_json::to_string(&rest).unwrap_or_default());
    let revisions: Vec<_> = manifest.listings.iter().map(|listing| listing.revision.as_str()).collect();
    Part { digest: Digest::of(&detail), remark: format!("[MCP {}]", revisions.join(", ")), summary, detail, warning }
}

fn tool_part(definition: &Definition, tier: Risk) -> Part {
    let mut summary = String::new();
    definition
        .json()
        .entries()
        .filter(|(key, _)| key != "name")
        .for_each(|(key, value)| outline(&key, value, &mut summary));
    if let Err(problem) = definition.schema() {
        summary += &format!("\nWarning: its calls will be refused, as its input schema is invalid: {problem}");
    }
    let warning = poison_warning(definition.json());
    let remark = format!("[{}]{}", tier.as_str(), if warning.is_empty() { "" } else { " POISONED?" });
    let detail = format!("Tier: {}\n{}", tier.as_str(), pretty(&definition.json().canonical()));
    Part { digest: Digest::of(format!("{} {}", definition.digest(), tier.as_str())), remark, summary, warning, detail }
}

/// Empty unless the text hides something or tries to steer the model.
fn poison_warning(text: Json<'_>) -> String {
    let (findings, passages) = warden_provenance::inspect_description(text);
    if !findings.is_hostile() {
        return String::new();
    }
    let kinds =
        findings.steering.iter().map(|kind| kind.describe()).chain(findings.hidden.iter().map(|kind| kind.describe()));
    let quotes = passages.iter().take(8).map(|passage| format!("\n  > {}", passage.replace('\n', " ")));
    format!(
        "\nWarning: this may be poisoned. Found: {}.{}",
        kinds.collect::<Vec<_>>().join("; "),
        quotes.collect::<String>()
    )
}

/// Every word of a definition reaches the model, so all are shown but the schema's own vocabulary.
fn outline(path: &str, value: Json<'_>, out: &mut String) {
    let words = ["string", "number", "integer", "boolean", "object", "array", "null"];
    if value.is_object() && value.members().next().is_some() {
        let start = out.len();
        for (key, inner) in value.entries() {
            let is_dialect = key == "$schema"
                && inner.as_str().is_some_and(|url| url.len() < 48 && url.contains("://json-schema.org/"));
            let is_hint = path == "annotations" && inner.as_bool().is_some() && key.len() < 16 && key.ends_with("Hint");
            match &*key {
                _ if is_dialect || is_hint => {}
                "properties" if inner.is_object() => {
                    inner.entries().for_each(|(name, schema)| outline(&format!("{path}.{name}"), schema, out))
                }
                "description" => outline(path, inner, out),
                "type" if inner.as_str().is_some_and(|kind| words.contains(&&*kind)) => {
                    if value.get("description").is_none() && value.get("properties").is_none() {
                        outline(path, inner, out);
                    }
                }
                _ => outline(&format!("{path}.{key}"), inner, out),
            }
        }
        // A name is shown only as part of a path, so one with nothing to show under it needs a line of its own.
        if out.len() == start && !["inputSchema", "outputSchema", "annotations"].contains(&path) {
            out.extend([path.strip_prefix("inputSchema.").unwrap_or(path), ": {}\n"]);
        }
    } else {
        let text = value.as_str().unwrap_or_else(|| value.canonical().into());
        out.extend(if path == "description" {
            ["", "", &text, "\n"]
        } else {
            [path.strip_prefix("inputSchema.").unwrap_or(path), ": ", &text, "\n"]
        });
    }
}

fn pretty(json: &str) -> String {
    warden_model::json::deserialize::<Value>(json.as_bytes())
        .map_or_else(|_| json.to_owned(), |value| format!("{value:#}\n"))
}
