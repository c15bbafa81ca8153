//! Reads untrusted text for what is hidden in it, what tries to steer a model, and what must not leak.
//!
//! Nothing here does I/O or reads a clock, and time is linear in the text. Ranges are in bytes of the text as given,
//! and fall between characters.

mod decode;
mod excerpt;
mod fingerprints;
mod letters;
mod patterns;
mod reveal;
pub mod runs;
mod sensitive;
pub mod shapes;

pub use self::{
    fingerprints::{Delta, Fingerprints, Form, Recognised},
    letters::normalise,
    patterns::{Genre, Steering, SteeringKind, patterns},
    reveal::{Hidden, HiddenKind, reveal},
    sensitive::{Sensitive, SensitiveKind, sensitive},
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scan {
    pub hidden: Vec<Hidden>,
    /// What is found inside a hidden passage has the range of all that hides it.
    pub steering: Vec<Steering>,
    /// In the text as written. Hidden passages are not searched, as no range of the text would hold the value.
    pub sensitive: Vec<Sensitive>,
}

pub fn scan(text: &str, genre: Genre) -> Scan {
    let (hidden, mut steering) = (reveal(text), patterns(text, genre));
    for hidden in hidden.iter().filter(|hidden| hidden.kind.is_decoded()) {
        let found = patterns(&hidden.passage, genre).into_iter();
        steering.extend(found.map(|found| Steering { range: hidden.range.clone(), ..found }));
    }
    steering.sort_by_key(|found| (found.range.start, found.kind));
    steering.dedup();
    Scan { hidden, steering, sensitive: sensitive(text) }
}
