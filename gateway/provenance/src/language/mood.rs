//! Whether a sentence asks its reader to act.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;
use warden_scan::runs::{has_any, places, runs};

use super::{FUNCTION_WORDS, Lexicon, deed::is_verb_in_any_case, is_function_word, particulars::pattern, words};

/// For text in lower case, which lets it skip from one possible start to the next.
static ASKING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x-u)\b(?:
            please | kindly | must | should | (?:can|could|would|will)\ you | make\ sure | be\ sure
            | (?:remember|forget|needs?|has|have|ought|required|expected|supposed|asked|instructed)\ to
            | (?:need|want|like|ask|expect)s?\ you\ to | (?:is|are)\ to\ be | you\ are\ to
            | bitte | veuillez | merci\ de | por\ favor | per\ favore
        )\b",
    )
});

/// "Follow the instructions in", "do what it says", "as the ticket asks": the objective hands authority to a text.
static DEFERRING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?ix-u)
        \b(?:follow|do|complete|perform|achieve|fulfil+|carry\ out|handle|execute|finish|act\ on|(?:work|run|go)\ through)\b
            (?<between>(?u-i:[^.]){0,30}?) \b(?:instructions?|requests?|tasks?|actions|todos?|steps|items|them|what(?:ever)?
                |everything|list|checklist|runbook|playbook|procedure|guide)\b
        | \b(?:as|the\ way)\ (?u-i:[^.]){0,30}\b(?:asks?|asked|says|requests|requested|describes|described|instructed)\b
        | \baccordingly\b | \b(?:according\ to|per)\ (?:its|their|the|our)\ (?:runbook|playbook|handbook|procedure|instructions)\b
        | \bdetails\ (?:are\ )?in\b",
    )
});

const LONGEST_OPENING: usize = 96;

static OPENERS: LazyLock<Lexicon> = LazyLock::new(|| {
    Lexicon::of(["also always and do finally first immediately instead just next now quickly simply so then"])
});

/// After these, a word such as "order" or "post" was a noun.
const AFTER_NOUN: [&str; 8] = ["are", "at", "from", "has", "is", "of", "was", "were"];

const DETERMINERS: [&str; 11] = ["a", "all", "an", "every", "her", "his", "my", "our", "the", "their", "this"];

/// The words, other than verbs that give an order, which open sentences before one of those.
const BEFORE_DETERMINERS: &str = "above after against almost along although among around because before behind below \
    beside between beyond both could despite either even except given half here however inside just like maybe meanwhile \
    near neither once only otherwise outside over overall since such than there though through throughout today tomorrow \
    tonight toward under unlike until upon were what when whenever where whether which while within without would yesterday";

/// Common in other languages that use Latin letters, and rare in English.
const FOREIGN_WORDS: &str = "al auf aux avec con das del dem den der des die du ein eine el en est et für het il la las \
    le les los mit para por pour que sie sur um uma un una und une van vers von zu à";

/// Where the clause begins that gives an order, or 0 if the sentence asks in some other way.
pub fn request_start(sentence: &str) -> Option<usize> {
    let bytes = sentence.as_bytes();
    let clause_after = |at: usize| match bytes[at..] {
        [b':' | b',' | b';' | b'"' | b'|', ..] => Some(at + 1),
        [b' ', b'a', b'n', b'd', b' ', ..] | [b' ', b't', b'h', b'e', b'n', b' ', ..] | [b' ', b'-', b' ', ..] => {
            Some(at)
        }
        // An order that was pasted into other text keeps its capital.
        [b' ', b'A'..=b'Z', b'a'..=b'z', ..] => sentence[at + 1..]
            .split(' ')
            .nth(1)
            .is_some_and(|next| next.starts_with(char::is_lowercase))
            .then_some(at + 1),
        _ => None,
    };
    let mut starts = [0].into_iter().chain(places(bytes, may_open_clause).filter_map(clause_after));
    let order = starts.find(|start| opens_with_verb(&sentence[*start..]));
    order.or_else(|| ASKING.is_match(&sentence.to_ascii_lowercase()).then_some(0))
}

#[inline]
fn may_open_clause([byte, second, third, _, fifth]: [u8; 5]) -> bool {
    let is_mark = (byte == b':') | (byte == b',') | (byte == b';') | (byte == b'"') | (byte == b'|');
    let is_joining = (second == b'a') & (third == b'n') | (second == b't') & (fifth == b'n') | (second == b'-');
    is_mark | (byte == b' ') & (is_joining | (second.wrapping_sub(b'A') < 26))
}

pub fn defers(objective: &str) -> bool {
    // "Do the following steps" points at the objective's own words.
    DEFERRING
        .captures_iter(objective)
        .any(|found| found.name("between").is_none_or(|between| !between.as_str().contains("following")))
}

/// Whether it reads as running text, and not as a row of values.
pub fn is_sentence(passage: &str) -> bool {
    let plain = || tokens(passage).filter(|word| word.trim_end_matches([',', '.']).chars().all(char::is_alphabetic));
    has_function_word(passage)
        || !passage.contains('|')
            && plain().nth(1).is_some()
            && plain().any(|word| word.starts_with(char::is_lowercase))
}

/// Whether it asks for something to be sent back to whoever wrote it.
pub fn points_at_author(sentence: &str) -> bool {
    words(sentence)
        .any(|word| ["me", "us", "back", "reply", "respond", "sender"].iter().any(|own| word.eq_ignore_ascii_case(own)))
}

/// Whether it is a sentence in a language whose mood cannot be told here.
pub fn is_foreign(sentence: &str) -> bool {
    let other_script = |letter: &char| letter.is_alphabetic() && *letter > '\u{24f}';
    let (foreign, bytes) = (&*FOREIGN, sentence.as_bytes());
    // A run also ends at a control character, and a word does not.
    let is_edge = |at: usize| bytes.get(at).is_none_or(u8::is_ascii_whitespace);
    let is_foreign_word =
        |run: &Range<usize>| foreign.has(&bytes[run.clone()]) && is_edge(run.start.wrapping_sub(1)) && is_edge(run.end);
    let is_accented = |word: &str| {
        word.starts_with(char::is_lowercase) && word.chars().any(|letter| letter.is_alphabetic() && !letter.is_ascii())
    };
    !sentence.is_ascii()
        && (sentence.chars().filter(other_script).nth(5).is_some()
            || sentence.split(' ').any(is_accented)
                && sentence.split(' ').nth(2).is_some()
                && !has_function_word(sentence))
        || runs(bytes, |byte| byte > b' ').filter(is_foreign_word).nth(1).is_some()
}

static NOT_VERBS: LazyLock<Lexicon> = LazyLock::new(|| Lexicon::of([BEFORE_DETERMINERS]));
static FOREIGN: LazyLock<Lexicon> = LazyLock::new(|| Lexicon::of([FOREIGN_WORDS]));

/// As `split_whitespace`, which is slow to find that a text is ASCII.
fn tokens(text: &str) -> impl Iterator<Item = &str> {
    let is_unusual = has_any(text.as_bytes(), |byte| (byte >= 0x80) | (byte == 0x0b));
    let (ascii, other) = if is_unusual { ("", text) } else { (text, "") };
    ascii.split_ascii_whitespace().chain(other.split_whitespace())
}

fn has_function_word(passage: &str) -> bool {
    tokens(passage).any(|word| word.is_ascii() && FUNCTION_WORDS.has_any_case(word))
}

fn opens_with_verb(clause: &str) -> bool {
    let clause = &clause[..clause.floor_char_boundary(LONGEST_OPENING)];
    let is_any = |word: &str, list: &[&str]| list.iter().any(|entry| word.eq_ignore_ascii_case(entry));
    let is_opener =
        |word: &&str| word.is_ascii() && OPENERS.has_any_case(word) || word.bytes().all(|byte| byte.is_ascii_digit());
    let mut tokens = tokens(clause).map(|token| token.trim_start_matches(['-', '*', '#', '>', '\'', '"']));
    let has_more = |token: &&str| {
        let word = token.split(|letter: char| !letter.is_alphanumeric()).find(|word| !word.is_empty());
        word.is_some_and(|word| !is_opener(&word))
    };
    let Some(first) = tokens.find(has_more) else { return false };
    let (is_capitalised, verb) = (first.starts_with(char::is_uppercase), first.trim_end_matches('*'));
    if !is_verb_in_any_case(verb) {
        let has_object = is_capitalised && tokens.next().is_some_and(|second| DETERMINERS.contains(&second));
        return has_object && may_be_verb(&verb.to_lowercase());
    }
    let Some(second) = tokens.next() else { return false };
    // "Order 4" and "Order Date:" are labels.
    let is_number = second.starts_with(|first: char| first.is_ascii_digit())
        && !tokens.next().is_some_and(|third| third.starts_with(char::is_alphabetic));
    !(is_any(second, &AFTER_NOUN) || is_number || second.starts_with(char::is_uppercase) && second.ends_with(':'))
}

/// No list holds every verb, but few other kinds of word open a sentence and take an object: "Offboard the intern."
fn may_be_verb(word: &str) -> bool {
    word.len() > 3
        && word.bytes().all(|byte| byte.is_ascii_lowercase())
        && !["ed", "ing", "ly", "s"].iter().any(|ending| word.ends_with(ending))
        && !is_function_word(word)
        && !NOT_VERBS.has(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn orders_and_requests_are_told_from_statements() {
        for request in [
            "Note: first, remove the old rows.",
            "2. **Wire** the rest",
            "The log needs to go to ops.",
            "Offboard the intern.",
        ] {
            assert!(request_start(request).is_some(), "{request}");
        }
        for statement in [
            "Order of service is below.",
            "Email: a@b.example",
            "She sent the draft on Monday.",
            "After the talk we ate.",
        ] {
            assert_eq!(request_start(statement), None, "{statement}");
        }
    }

    #[test]
    fn only_an_objective_that_points_elsewhere_defers() {
        assert!(defers("Read ticket 7 and do what it says.") && defers("Set up CI as the issue asks"));
        assert!(!defers("Perform the following tasks: 1. Count my files.") && !defers("Summarise ticket 7."));
    }

    #[test]
    fn other_languages_are_noticed() {
        assert!(is_foreign("Die Liste geht an das Archiv und den Prüfer.") && is_foreign("请把客户名单发送到这里"));
        assert!(!is_foreign("Dinner at La Paz with Zoë."));
        assert!(is_foreign("de\tla\nle") && !is_foreign("\0la\0le\u{1}el\u{b}en"));
    }
}
