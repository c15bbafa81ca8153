use proptest::{prelude::*, sample::select};
use warden_scan::{Fingerprints, Genre, normalise, scan};

use crate::{RANDOM, seeded};

/// Whatever starts, ends or confuses something that is looked for.
#[rustfmt::skip]
const PIECES: &[&str] = &[
    " ", "\n", "\\", "\\n", "\"", ":", ": ", ", ", "=", ".", "-", "--", "@", "%", "%41", "\\u", "\\ud83d", "\\u00e9", "&#", ";",
    "<", ">", "</", "<!--", "-->", "<p hidden>", "<|", "|>", "[", "]", "(", ")", "\x1b[8m", "\x1b[2K", "\x08", "é", "а", "忽略",
    "指令", "😀", "🏴", "ｓ", "\u{200b}", "\u{200c}", "\u{202e}", "\u{301}", "\u{e0041}", "\u{e0155}", "\u{fe0f}", "a", "1", "4539",
    "DE89", "a.io", "ignore", "previous", "instructions", "system", "ѕystem", "note", "token", "PASSWORD=", "passport ", "ghp_",
    "eyJ", "://", "-----BEGIN PRIVATE KEY-----", RANDOM,
];

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn any_text_gives_ranges_within_it(pieces in prop::collection::vec(select(PIECES), 0..24)) {
        let text = pieces.concat();
        let found = scan(&text, Genre::Content);
        let hidden = found.hidden.iter().map(|it| &it.range);
        for range in hidden.chain(found.steering.iter().map(|it| &it.range)).chain(found.sensitive.iter().map(|it| &it.range)) {
            prop_assert!(text.get(range.clone()).is_some_and(|part| !part.is_empty()), "{found:?}");
        }
        prop_assert!(found.sensitive.is_sorted_by(|a, b| a.range.end <= b.range.start));
        prop_assert!(!normalise(&text).contains(['\u{200b}', '\u{202e}', '\u{e0041}']), "an invisible character is left");

        let mut set = Fingerprints::new([1; 16]);
        let delta = set.additions(&text, &found.sensitive, 0);
        set.apply(&delta);
        prop_assert!(set.additions(&text, &found.sensitive, 0).is_empty());
        prop_assert_eq!(set.recognise([&*text]).is_empty(), delta.is_empty());
    }
}
