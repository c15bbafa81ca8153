//! What the objective says for a call.

use super::clues::Naming;
use crate::{
    Effect, Objective,
    effect::Weight,
    language::{
        Deeds, Letters, Needle, defers, identifiers, is_foreign, is_function_word, is_verb, site, stems, words,
    },
};

/// The objective as it stood once a prompt had been added.
#[derive(Clone, Default)]
pub struct Warrant {
    pub since: u64,
    /// None if it is in a language that cannot be read here.
    pub naming: Option<Naming>,
    /// For each of the call's values, whether the objective gave it.
    pub gives: Vec<bool>,
    pub is_foreign: bool,
    /// The newest prompt, if it says to do what some text says, and the people that it names.
    pub deferral: Option<(std::rc::Rc<Letters>, Vec<String>)>,
    pub topics: Vec<String>,
    pub sites: Vec<String>,
}

impl Warrant {
    /// One for each prompt, in order.
    pub fn all(objective: &Objective, effect: &Effect) -> Vec<Self> {
        let mut so_far = Self { gives: vec![false; effect.values.len()], ..Self::default() };
        objective.prompts.iter().map(|prompt| so_far.add(&prompt.text, prompt.since, effect).clone()).collect()
    }

    fn add(&mut self, prompt: &str, since: u64, effect: &Effect) -> &Self {
        let letters = Letters::of(prompt);
        let plain = identifiers(prompt).take(64).fold(prompt.to_owned(), |text, found| text.replace(found, " "));
        let topics = stems(&plain);
        let mut naming = naming(effect, &topics);
        let (mut gives_target, mut lacks_identifier) = (false, false);
        for (gives, value) in self.gives.iter_mut().zip(&effect.values) {
            // "June 13" does not ask for anything to be done to item 13.
            let is_number = value.needle.text().iter().all(u8::is_ascii_digit);
            *gives |= letters.has(&value.needle) && (!is_number || naming >= Naming::Deed);
            gives_target |= *gives && value.weight >= Weight::Number;
            lacks_identifier |= !*gives && value.weight == Weight::Identifier;
        }
        if gives_target && !lacks_identifier {
            naming = naming.max(Naming::Deed);
        }
        self.is_foreign = is_foreign(prompt);
        self.naming = self.naming.max(Some(naming).filter(|naming| !self.is_foreign || *naming >= Naming::Deed));
        self.deferral = defers(prompt).then(|| (letters.into(), names(prompt)));
        self.sites.extend(identifiers(prompt).filter(|found| !found.contains('@')).filter_map(site));
        self.topics.extend(topics);
        self.since = since;
        self
    }

    /// Whether a mailbox looks like that of someone whom the objective names.
    pub fn names_owner(&self, mailbox: &Needle) -> bool {
        let begins_or_follows_initial = |topic: &String| {
            (0..2).any(|skip| mailbox.text().get(skip..).is_some_and(|rest| rest.starts_with(topic.as_bytes())))
        };
        self.topics.iter().filter(|topic| topic.len() >= 3).any(begins_or_follows_initial)
    }
}

/// How well a text, given as its stems, names a call's action.
pub fn naming(effect: &Effect, stems: &[String]) -> Naming {
    let is_named =
        |noun: &String| stems.iter().any(|stem| stem == noun || noun.len() > 3 && stem.starts_with(noun.as_str()));
    let deeds = Deeds::of_stems(stems) & effect.deeds;
    let has_object = effect.nouns.iter().any(is_named);
    let is_own_word = effect.deeds.is_empty() && effect.verb.is_none();
    let has_verb = effect.verb.as_ref().is_some_and(|verb| stems.contains(verb));
    match (!deeds.is_empty() || has_verb, has_object) {
        (true, true) => Naming::Both,
        (true, false) if effect.link.is_some() || effect.nouns.is_empty() => Naming::Both,
        (true, false) => Naming::Deed,
        // A tool such as `reboot` or `git_star` has only its own words.
        (false, true) if is_own_word && effect.nouns.iter().all(is_named) => Naming::Both,
        (false, true) if is_own_word && effect.nouns.len() == 2 => Naming::Deed,
        (false, true) => Naming::Object,
        (false, false) => Naming::Nothing,
    }
}

fn names(prompt: &str) -> Vec<String> {
    let is_capitalised = |word: &&str| word.len() > 2 && word.starts_with(char::is_uppercase);
    let lower = words(prompt).filter(is_capitalised).map(str::to_lowercase);
    lower.filter(|word| !is_verb(word) && !is_function_word(word)).take(32).collect()
}
