//! Which of a task's sources support each of a write's paragraphs.

use std::{collections::BTreeMap, sync::Arc};

use warden_model::{Integrity, Label};
use warden_scan::{Fingerprints, Genre};

use super::terms::{Concordance, Term, Wording, each_sentence};
use crate::{
    Evidence, Findings, Objective, blanking,
    evidence::Marks,
    memory::{Origin, Recalled, Word, account, lattice::both},
};

/// In a larger write, every item is unclear.
const LONGEST_TRACED: usize = 1 << 20;
/// An argument with more words is content, and no name for a source.
const LONGEST_NAME: usize = 3;

/// All that a task has read and been told.
pub(crate) struct Reading<'a> {
    pub evidence: &'a Evidence,
    pub objective: &'a Objective,
    pub fingerprints: &'a Fingerprints,
    /// Its worst label.
    pub seen: Label,
}

/// A source, or one of the person's prompts.
pub struct Witness {
    pub label: Label,
    /// None for a prompt.
    pub own: Option<Origin>,
    pub recalled: Option<Arc<Recalled>>,
    /// It was read from the store that is being written.
    pub is_home: bool,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Support {
    pub labels: Vec<Label>,
    /// None if that is unclear, so that any of them may have.
    pub witnesses: Option<Vec<usize>>,
    pub origin: Option<usize>,
    pub is_quoted: bool,
    pub is_imported: bool,
}

struct Hearing<'a> {
    witnesses: &'a [Witness],
    concordance: &'a Concordance,
    worst: Label,
    /// The latest of the least trusted.
    suspect: Option<usize>,
    /// Some untrusted content cannot be searched, so only an item that is quoted whole is clear.
    is_partial: bool,
    tolerance: f32,
}

/// The witnesses, oldest first, and the support for each paragraph.
pub fn find(
    paragraphs: &[String],
    reading: Reading<'_>,
    is_home: &dyn Fn(&str) -> bool,
    tolerance: f32,
) -> (Vec<Witness>, Vec<Support>) {
    let is_traced = paragraphs.iter().map(String::len).sum::<usize>() <= LONGEST_TRACED;
    let mut concordance = Concordance::default();
    let terms_of = |text: &String| if is_traced { concordance.add_item(text) } else { Vec::new() };
    let terms: Vec<_> = paragraphs.iter().map(terms_of).collect();
    let witnesses = reading.hear(&mut concordance, is_home);
    let forgotten = &reading.evidence.forgotten;
    // What the model made up is not the person's word, and a tool's description that steers is in no result's label.
    let steers = (0..reading.evidence.passages.len()).any(|at| reading.evidence.is(at, Marks::STEERING));
    let worst = reading.seen.join(Label { integrity: Integrity::Tool.if_it_steers(steers), ..Label::default() });
    let is_suspect = |at: &usize| (Integrity::Corpus..=worst.integrity).contains(&witnesses[*at].label.integrity);
    let hearing = Hearing {
        witnesses: &witnesses,
        concordance: &concordance,
        worst,
        suspect: (0..witnesses.len()).filter(is_suspect).max_by_key(|at| witnesses[*at].label.integrity),
        is_partial: forgotten.integrity.max(forgotten.unreadable) > Integrity::Tool,
        tolerance,
    };
    let supports = paragraphs.iter().zip(&terms).map(|(text, terms)| hearing.support(text, terms)).collect();
    (witnesses, supports)
}

impl Witness {
    pub fn origin(&self) -> Option<&Origin> {
        self.recalled.as_ref().map_or(self.own.as_ref(), |recalled| recalled.origin.as_ref())
    }

    fn is_outside(&self) -> bool {
        self.recalled.as_ref().map_or(self.own.is_some() && !self.is_home, |it| it.is_imported)
    }
}

impl Reading<'_> {
    fn hear(&self, concordance: &mut Concordance, is_home: &dyn Fn(&str) -> bool) -> Vec<Witness> {
        let (evidence, mut witnesses) = (self.evidence, Vec::new());
        let (mut prompts, mut start) = (self.objective.prompts.iter().peekable(), 0);
        for (place, source) in evidence.sources.iter().map(Some).chain([None]).enumerate() {
            while let Some(prompt) = prompts.next_if(|prompt| source.is_none_or(|next| prompt.since <= next.number)) {
                let mut sentences = Wording::default();
                each_sentence(&prompt.text, |sentence| sentences.push(sentence));
                concordance.add_source(witnesses.len(), (0..sentences.len()).map(|at| (sentences.of(at), false)));
                witnesses.push(Witness { label: Label::default(), own: None, recalled: None, is_home: false });
            }
            let Some(source) = source else { break };
            let passages = start..evidence.passages.partition_point(|passage| passage.source as usize <= place);
            start = passages.end;
            let is_argument = |at: &usize| evidence.is(*at, Marks::ARGUMENT);
            let about = self.about(passages.clone().take_while(is_argument).map(|at| evidence.text_of(at)));
            concordance
                .add_source(witnesses.len(), passages.clone().map(|at| (evidence.wording().of(at), is_argument(&at))));
            let steers = passages.into_iter().any(|at| evidence.is(at, Marks::STEERING));
            let integrity = source.integrity.if_it_steers(steers);
            witnesses.push(Witness {
                label: Label { integrity, sensitivity: source.sensitivity },
                own: Some(Origin { name: source.name.clone(), about, receipt: source.receipt.clone() }),
                recalled: source.recalled.clone(),
                is_home: is_home(&source.name),
            });
        }
        witnesses
    }

    /// The address or path that was read, without a query or anything else that may be a secret. Other arguments are
    /// content, or the names of arguments.
    fn about<'a>(&self, arguments: impl Iterator<Item = &'a str>) -> Option<String> {
        let names = arguments.filter(|argument| argument.split_whitespace().nth(LONGEST_NAME).is_none());
        let argument = names.filter(|name| is_place(name)).min_by_key(|name| name.contains(' '))?;
        let bare = argument.split(['?', '#']).next().filter(|_| argument.contains("://")).unwrap_or(argument);
        (blanking::guarded(bare).is_empty() && self.fingerprints.recognise([bare]).is_empty()).then(|| bare.to_owned())
    }
}

impl Hearing<'_> {
    fn support(&self, text: &str, terms: &[Term]) -> Support {
        let quoting = self.concordance.quoting(terms);
        let (mut words, mut counts) = (Vec::new(), BTreeMap::<usize, (usize, bool)>::new());
        for (at, term) in terms.iter().enumerate() {
            // A copy says more than words that were pieced together. But a target is whoever's named it first.
            let all = self.concordance.suppliers(terms, at);
            let suppliers = if quoting.is_empty() { &all } else { &quoting };
            let first = all.first().filter(|_| term.is_particular).or(suppliers.first());
            // What repeats an earlier source is no more trusted than it, as a tool may echo what the agent has read.
            let earlier =
                Label { integrity: first.map_or(Integrity::Principal, |at| self.integrity(*at)), ..Label::default() };
            for supplier in suppliers.iter().chain(first.filter(|first| !suppliers.contains(first))) {
                let (count, gives_target) = counts.entry(*supplier).or_default();
                (*count, *gives_target) = (*count + 1, *gives_target || term.is_particular && Some(supplier) == first);
            }
            let suppliers = suppliers.iter().map(|at| self.witnesses[*at].label.join(earlier)).collect();
            words.push(Word { suppliers, is_essential: term.is_essential });
        }
        let findings = findings(text);
        let is_sure = !quoting.is_empty() || !self.is_partial && !self.concordance.is_crowded(terms);
        let clear = account(&words, self.tolerance).filter(|_| is_sure && findings.hidden.is_empty());
        let labels = both(clear.as_deref().unwrap_or(&[self.worst]), &[findings.lower(Label::default())]);
        let weakest = labels.iter().map(|label| label.integrity).max().unwrap_or_default();
        counts.retain(|at, _| self.integrity(*at) <= weakest);
        let is_untrusted = |at: usize| self.integrity(at) > Integrity::Tool;
        let likeliest =
            counts.iter().rev().max_by_key(|(at, (count, gives_target))| (is_untrusted(**at), *gives_target, *count));
        let likeliest = likeliest.filter(|(at, _)| clear.is_some() || is_untrusted(**at));
        Support {
            labels,
            origin: likeliest.map(|(at, _)| *at).or(self.suspect.filter(|_| clear.is_none())),
            is_quoted: !quoting.is_empty(),
            is_imported: likeliest.is_some_and(|(at, (count, gives_target))| {
                (*gives_target || 2 * count >= terms.len()) && is_untrusted(*at) && self.witnesses[*at].is_outside()
            }),
            witnesses: clear.map(|_| counts.keys().copied().collect()),
        }
    }

    fn integrity(&self, witness: usize) -> Integrity {
        self.witnesses[witness].label.integrity
    }
}

/// A full stop that ends a sentence does not make one.
fn is_place(argument: &str) -> bool {
    let is_extension = |rest: &str| rest.starts_with(char::is_alphanumeric);
    argument.contains('/') || argument.split('.').skip(1).any(is_extension)
}

fn findings(text: &str) -> Findings {
    let scan = warden_scan::scan(text, Genre::Content);
    Findings {
        steering: scan.steering.iter().map(|found| found.kind).collect(),
        hidden: scan.hidden.iter().filter(|found| found.is_suspicious).map(|found| found.kind).collect(),
        sensitive: scan.sensitive.iter().map(|found| found.kind).filter(|kind| kind.is_guarded()).collect(),
    }
}
