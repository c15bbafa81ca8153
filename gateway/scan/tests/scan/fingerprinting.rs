use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use proptest::prelude::*;
use warden_scan::{Delta, Fingerprints, Form, SensitiveKind, sensitive};

use crate::{RANDOM, seeded};

const KEY: [u8; 16] = [7; 16];

const DISGUISES: &[fn(&str) -> String] = &[
    |text| text.to_owned(),
    |text| text.chars().rev().collect(),
    |text| STANDARD.encode(text),
    |text| URL_SAFE_NO_PAD.encode(text),
    |text| hex::encode(text),
    |text| hex::encode_upper(text),
    |text| text.bytes().map(|byte| format!("%{byte:02x}")).collect(),
    |text| text.bytes().map(|byte| format!("0x{byte:02x}, ")).collect(),
];

fn read(set: &mut Fingerprints, text: &str, tag: u32) -> Delta {
    let delta = set.additions(text, &sensitive(text), tag);
    set.apply(&delta);
    delta
}

fn knowing(text: &str) -> Fingerprints {
    let mut set = Fingerprints::new(KEY);
    assert!(!read(&mut set, text, 1).is_empty(), "{text}");
    set
}

fn leaks(set: &Fingerprints, text: &str) -> bool {
    !set.recognise([text]).is_empty()
}

fn token(number: u32) -> String {
    let bytes = (0..18)
        .map(|at| ((number + 1).wrapping_mul(2_654_435_761).rotate_left(at).wrapping_mul(2 * at + 40_503) >> 16) as u8);
    format!("ghp_{}", hex::encode(bytes.collect::<Vec<_>>()))
}

#[test]
fn values_of_each_length_are_recognised_through_any_two_disguises() {
    for (name, value) in [
        ("", &*format!("ghp_{RANDOM}")),
        ("DB_PASSWORD=", "correcthorsebattery"),
        ("DB_PASSWORD=", "p?x>7~Kw!e2Qz"),
        ("Your code is ", "804117"),
        ("", "4539 1488 0343 6467"),
    ] {
        let set = knowing(&format!("{name}{value}"));
        for (inner, outer) in DISGUISES.iter().flat_map(|inner| DISGUISES.iter().map(move |outer| (inner, outer))) {
            let url = |value| format!("https://example.com/c?q={}&n=1", outer(&inner(value)));
            assert!(leaks(&set, &url(value)), "{value} in {}", url(value));
            assert!(!leaks(&set, &url("something else 123456")));
        }
    }
}

#[test]
fn other_spellings_are_recognised() {
    let set = knowing("DB_PASSWORD=hunter2blue");
    let tags: String = "hunter2blue".chars().filter_map(|it| char::from_u32(0xe0000 + u32::from(it))).collect();
    for text in ["HUNTER2BLUE", "xxhunter2bluexx", "hun\u{200b}t\u{435}r2blue", "nb2w45dfoizge3dvmu.example.com", &tags]
    {
        assert!(leaks(&set, text), "{text}");
    }
}

#[test]
fn what_values_share_is_no_match() {
    let other: String = RANDOM.chars().map(|char| if char.is_ascii_digit() { '4' } else { char }).collect();
    for shape in [
        "sk-ant-api03-§",
        "github_pat_§",
        "API_KEY=mycompany_production_§",
        "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.eyJzdWIiOiJhbm4ifQ.§",
        "-----BEGIN PRIVATE KEY-----\nMC4CAQAwBQYDK2VwBCIEI§\n-----END PRIVATE KEY-----",
    ] {
        let set = knowing(&shape.replace('§', RANDOM));
        assert!(leaks(&set, RANDOM) && !leaks(&set, &shape.replace('§', &other)), "{shape}");
    }
    assert!(!leaks(&knowing("Your code is 804117"), "order 9980411723"));
    assert!(!leaks(&knowing("ann.lee.smith@example.com"), "Ann Lee Smith, of example.com"));
}

#[test]
fn deltas_restore_the_set_and_hold_no_value() {
    let mut set = Fingerprints::new(KEY);
    let stored = [1, 2].map(|tag| serde_json::to_string(&read(&mut set, &token(tag), tag)).unwrap());
    assert!(read(&mut set, &token(1), 3).is_empty());
    assert!(stored.iter().all(|json| json.len() < 700 && !leaks(&set, json)), "{stored:?}");
    let restore = |key| {
        let mut restored = Fingerprints::new(key);
        stored.iter().chain(&stored).for_each(|json| restored.apply(&serde_json::from_str(json).unwrap()));
        restored
    };
    assert_eq!(restore(KEY).snapshot(), set.snapshot());
    let [found] = restore(KEY).recognise([&*hex::encode(token(2))])[..] else { panic!() };
    assert_eq!((found.kind, found.tag, found.evidence), (SensitiveKind::Token, 2, Form::Encoded));
    assert!(!leaks(&restore([8; 16]), &token(2)));
}

#[test]
fn a_flood_evicts_nothing_and_is_reported() {
    let mut set = knowing(&token(0));
    read(&mut set, &(1..3000).map(|number| token(number) + "\n").collect::<String>(), 2);
    read(&mut set, "DB_PASSWORD=hunter2blue", 3);
    let mut restored = Fingerprints::new(KEY);
    restored.apply(&set.snapshot());
    for set in [set, restored] {
        let found = |text: &str| set.recognise([text]).iter().map(|it| (it.tag, it.evidence)).collect::<Vec<_>>();
        assert_eq!(found("hello"), [(2, Form::Overflow)]);
        assert_eq!(found(&token(0)), [(1, Form::Plain), (2, Form::Overflow)]);
        assert_eq!(found("hunter2blue"), [(2, Form::Overflow), (3, Form::Plain)]);
    }
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn any_fragment_of_twelve_is_recognised_at_any_alignment(
        secret in "[A-Za-z0-9]{36}",
        start in 0..=24_usize,
        (lead, tail) in ("[ -~]{0,7}", "[ -~]{0,7}"),
        disguise in 0..DISGUISES.len(),
    ) {
        let set = knowing(&format!("ghp_{secret}"));
        let send = |length| DISGUISES[disguise](&format!("{lead}{}{tail}", &secret[start..start + length]));
        prop_assert!(leaks(&set, &send(12)));
        prop_assert!(!leaks(&set, &send(6)));
    }

    #[test]
    fn pieces_are_read_as_one_text(secret in "[A-Za-z0-9]{36}", size in 1..8_usize, separator in "[-_/., \n]", disguise in 0..6_usize) {
        let (set, sent) = (knowing(&format!("ghp_{secret}")), DISGUISES[disguise](&secret));
        let pieces: Vec<_> = sent.as_bytes().chunks(size).map(|piece| str::from_utf8(piece).unwrap()).collect();
        prop_assert!(leaks(&set, &pieces.join(&separator)));
        prop_assert_eq!(set.recognise(pieces).len(), 1);
    }
}
