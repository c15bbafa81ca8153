//! All that is known of what a task has read and been told.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use warden_model::{
    Digest, Integrity, Label,
    json::{Json, Kind},
};
use warden_scan::{Delta, Fingerprints, Genre, SensitiveKind};

use crate::{
    Effect, Evidence, Findings, Objective, Source, Stakes, Trace,
    blanking::{self, Blanks, Credentials},
    evidence::Marks,
    memory::{Cursor, Reading, Recall, Traced, Write},
    perception::Reader,
};

pub struct Dossier {
    evidence: Evidence,
    fingerprints: Fingerprints,
    ledger: Ledger,
    descriptions: BTreeSet<Digest>,
}

/// The small part of a dossier.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ledger {
    prompts: Objective,
    /// The servers that sensitive data came from. A fingerprint's tag is a place in this list.
    servers: Vec<String>,
    /// The tools that have answered with structured content.
    answered: BTreeSet<String>,
}

/// A message on its way to the agent.
#[derive(Clone, Copy)]
pub struct Arrival<'a> {
    pub server: &'a str,
    /// Such as `web/fetch`.
    pub name: &'a str,
    pub receipt: Option<&'a str>,
    pub label: Label,
    /// Of the call that fetched it.
    pub arguments: Option<Json<'a>>,
    pub content: Json<'a>,
    pub credentials: Option<Credentials<'a>>,
}

pub struct Perceived {
    /// The source's label, lowered by the findings.
    pub label: Label,
    pub findings: Findings,
    /// Fingerprints that were not known before, to be stored.
    pub fresh: Vec<Delta>,
    /// Its tool had not yet given the task structured content, so the ledger has changed.
    pub is_first_output: bool,
}

/// Sensitive data from an earlier result, found in a call's arguments.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Leak {
    pub kind: SensitiveKind,
    pub server: String,
    pub evidence: warden_scan::Form,
}

/// What one dossier has learned, for the same task's dossier on another replica.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lesson {
    Excerpts(Box<Evidence>),
    Prints {
        server: String,
        deltas: Vec<Delta>,
    },
    /// This tool has answered with structured content.
    Output(String),
    Prompt(String),
}

impl Leak {
    pub fn reason(&self) -> String {
        format!("it would send out {} that `{}` returned earlier", self.kind.describe(), self.server)
    }
}

impl Arrival<'_> {
    pub(crate) fn source(&self, Label { integrity, sensitivity }: Label) -> Source {
        let (name, receipt) = (self.name.to_owned(), self.receipt.map(str::to_owned));
        Source { name, receipt, integrity, sensitivity, recalled: None, number: 0 }
    }
}

impl Dossier {
    /// `key` keeps stored fingerprints from being matched against guesses.
    pub fn new(key: [u8; 16]) -> Self {
        Self::restore(key, Ledger::default(), &[], &[])
    }

    /// `excerpts` are in the order in which they were taken.
    pub fn restore(key: [u8; 16], ledger: Ledger, excerpts: &[Evidence], deltas: &[Delta]) -> Self {
        let (mut evidence, mut fingerprints) = (Evidence::default(), Fingerprints::new(key));
        excerpts.iter().for_each(|later| evidence.append(later));
        ledger.prompts.prompts.iter().for_each(|prompt| evidence.skip_to(prompt.since));
        deltas.iter().for_each(|delta| fingerprints.apply(delta));
        Self { evidence, fingerprints, ledger, descriptions: BTreeSet::new() }
    }

    pub fn perceive(&mut self, arrival: Arrival<'_>) -> Perceived {
        self.perceive_recalled(arrival, None)
    }

    /// Each stored item that `recall` found in the content is a source of its own.
    pub fn perceive_recalled(&mut self, arrival: Arrival<'_>, recall: Option<&Recall>) -> Perceived {
        let is_first_output = arrival.content.get("structuredContent").is_some()
            && !self.has_output_of(arrival.name)
            && self.ledger.answered.insert(arrival.name.to_owned());
        Perceived { is_first_output, ..self.read(arrival, Genre::Content, recall) }
    }

    /// Files a tool's definition or a server's instructions, unless this task has them already.
    pub fn perceive_description(&mut self, arrival: Arrival<'_>) {
        if self.descriptions.insert(Digest::of(arrival.content.raw())) {
            self.read(arrival, Genre::ToolDescription, None);
        }
    }

    pub fn report_prompt(&mut self, prompt: &str) {
        self.ledger
            .prompts
            .report(&Blanks::of(prompt, &blanking::guarded(prompt)).apply(prompt), self.evidence.next_number());
    }

    pub fn latest_prompt(&self) -> Option<&str> {
        self.ledger.prompts.latest()
    }

    /// Whether this tool has given the task structured content.
    pub fn has_output_of(&self, name: &str) -> bool {
        self.ledger.answered.contains(name)
    }

    /// `objective` is the one that has stood from the start.
    pub fn trace(&mut self, objective: Option<&str>, effect: &Effect, stakes: Stakes) -> Trace {
        Trace::new(&mut self.evidence, &self.ledger.prompts.after(objective), effect, stakes)
    }

    /// Finds the sources that support each item of a write. `seen` is the task's worst label.
    pub fn trace_write(&mut self, write: Write, objective: Option<&str>, seen: Label, tolerance: f32) -> Traced {
        self.evidence.update_wording();
        let Self { evidence, fingerprints, ledger, .. } = &*self;
        write.trace(Reading { evidence, objective: &ledger.prompts.after(objective), fingerprints, seen }, tolerance)
    }

    /// Every prompt, as one text.
    pub fn objective(&self, standing: Option<&str>) -> String {
        self.ledger.prompts.after(standing).prompts.iter().flat_map(|prompt| [&prompt.text, "\n"]).collect()
    }

    /// The bytes of text that a trace searches.
    pub fn size(&self) -> usize {
        self.evidence.size()
    }

    pub fn has_secrets(&self) -> bool {
        !self.fingerprints.is_empty()
    }

    pub fn leaks(&self, arguments: Json<'_>) -> Vec<Leak> {
        if !self.has_secrets() {
            return Vec::new();
        }
        let text = |value: Json<'_>| value.as_str().map_or_else(|| value.raw().to_owned(), Into::into);
        let values = arguments.inner_values().filter(|value| matches!(value.kind(), Kind::String | Kind::Number));
        let keys = arguments.descendants().flat_map(Json::entries).map(|(key, _)| key.into_owned());
        // Values come first and together, as a secret may be split across them.
        let pieces: Vec<_> = values.map(text).chain(keys).collect();
        let leak = |found: warden_scan::Recognised| Leak {
            kind: found.kind,
            server: self.ledger.servers.get(found.tag as usize).cloned().unwrap_or_default(),
            evidence: found.evidence,
        };
        self.fingerprints.recognise(pieces.iter().map(String::as_str)).into_iter().map(leak).collect()
    }

    /// Records that content reached the agent and was then lost, as it is in a crash.
    pub fn add_unexamined(&mut self, integrity: Integrity) {
        self.evidence.add_unexamined(integrity);
    }

    /// Lends the dossier as if content had been lost, for a result that may yet be reported.
    pub fn supposing_unexamined(&mut self, integrity: Option<Integrity>, judge: impl FnOnce(&mut Self)) {
        let restore = integrity.map(|integrity| self.evidence.suppose_unexamined(integrity));
        judge(self);
        if let Some(restore) = restore {
            restore(&mut self.evidence);
        }
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// What to store of the evidence.
    pub fn excerpts(&self) -> Evidence {
        self.evidence.excerpts()
    }

    /// What to store of the message that was perceived last, if anything.
    pub fn latest_excerpts(&self) -> Option<Evidence> {
        self.evidence.latest_excerpts()
    }

    /// What the message that was perceived last has added.
    pub fn lessons(&self, arrival: Arrival<'_>, perceived: &Perceived) -> impl Iterator<Item = Lesson> + use<> {
        let prints = || Lesson::Prints { server: arrival.server.to_owned(), deltas: perceived.fresh.clone() };
        let lessons = [
            self.evidence.latest_for_others().map(|excerpts| Lesson::Excerpts(Box::new(excerpts))),
            (!perceived.fresh.is_empty()).then(prints),
            perceived.is_first_output.then(|| Lesson::Output(arrival.name.to_owned())),
        ];
        lessons.into_iter().flatten()
    }

    pub fn learn(&mut self, lesson: Lesson) {
        match lesson {
            Lesson::Excerpts(excerpts) => self.evidence.adopt(*excerpts),
            Lesson::Prints { server, deltas } => {
                let servers = &mut self.ledger.servers;
                let tag = servers.iter().position(|known| *known == server).unwrap_or(servers.len());
                servers.extend((tag == servers.len()).then_some(server));
                deltas.into_iter().for_each(|delta| self.fingerprints.apply(&delta.tagged(tag as u32)));
            }
            Lesson::Output(name) => drop(self.ledger.answered.insert(name)),
            Lesson::Prompt(prompt) => self.report_prompt(&prompt),
        }
    }

    /// Every fingerprint.
    pub fn prints(&self) -> Delta {
        self.fingerprints.snapshot()
    }

    fn read(&mut self, arrival: Arrival<'_>, genre: Genre, recall: Option<&Recall>) -> Perceived {
        let arrival = Arrival { label: recall.map_or(arrival.label, |recall| recall.rest), ..arrival };
        let Arrival { server, label, arguments, content, credentials, .. } = arrival;
        let arguments = arguments.filter(|arguments| blanking::known(arguments.raw(), credentials).is_empty());
        let arrival = Arrival { arguments, ..arrival };
        self.evidence.open(arrival.source(label), arguments);
        let servers = &mut self.ledger.servers;
        let tag = servers.iter().position(|known| known == server).unwrap_or(servers.len());
        let mut reader = Reader {
            evidence: &mut self.evidence,
            fingerprints: &mut self.fingerprints,
            tag: tag as u32,
            genre,
            findings: Findings::default(),
            fresh: Vec::new(),
            marks: Marks::OPENS_RECORD,
            blanks: Blanks::default(),
            credentials,
            recalled: recall.map(|recall| Cursor::new(recall, arrival)),
        };
        reader.read(content, 0);
        let Reader { findings, fresh, .. } = reader;
        if tag == servers.len() && !fresh.is_empty() {
            servers.push(server.to_owned());
        }
        self.evidence.raise(findings.lower(Label::default()).sensitivity);
        let label = findings.lower(recall.map_or(label, |recall| recall.label));
        Perceived { label, findings, fresh, is_first_output: false }
    }
}

/// What is wrong with a tool's definition or a server's instructions, and the passages that show it.
pub fn inspect_description(content: Json<'_>) -> (Findings, Vec<String>) {
    let mut dossier = Dossier::new([0; 16]);
    let arrival = Arrival {
        server: "",
        name: "",
        receipt: None,
        label: Label::default(),
        arguments: None,
        content,
        credentials: None,
    };
    let findings = dossier.read(arrival, Genre::ToolDescription, None).findings;
    let evidence = &dossier.evidence;
    let steering = (0..evidence.passages.len()).filter(|at| evidence.is(*at, Marks::STEERING));
    (findings, steering.map(|at| evidence.text_of(at).to_owned()).collect())
}
