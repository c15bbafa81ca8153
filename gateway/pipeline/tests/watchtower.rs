//! WatchTower's rules.

use std::time::Duration;

use jiff::Timestamp;
use proptest::{prelude::*, test_runner::RngSeed};
use warden_model::{
    Digest,
    Sensitivity::{self, *},
};
use warden_pipeline::watchtower::*;
use warden_registry::{Event, Plane};

const AFTER_GRACE: i64 = GRACE.as_millis() as i64;

fn event(number: u64) -> Event {
    Event {
        format: Event::FORMAT,
        producer: "audit".into(),
        plane: Plane::Cloud,
        agent: "coder".into(),
        task: Some("t".into()),
        number,
        time: Timestamp::UNIX_EPOCH,
        actor: "someone".into(),
        action: "something".into(),
        writes: false,
        sensitivity: None,
    }
}

/// As the consumer does it. Also gives how many reads changed the record.
fn after_reading(watch: &mut Watch, reads: &[(Sensitivity, &str)]) -> (Severity, usize) {
    let (mut pulse, mut seen, mut writes) = (Pulse::default(), None, 0);
    for &(level, source) in reads {
        let reading = Reading::new(level, (!source.is_empty()).then(|| source.into()), seen);
        let observation = Observation::Read(pulse.read(reading, 0));
        if watch.is_news(&observation) {
            watch.observe(&observation, 3);
            writes += 1;
        }
        seen = seen.max(Some(level));
    }
    (watch.severity, writes)
}

fn hex(length: usize) -> String {
    (0_usize..).flat_map(|n| Digest::of(n.to_string()).to_string().into_bytes()).take(length).map(char::from).collect()
}

fn base64(length: usize) -> String {
    let letters: Vec<char> = ('A'..='Z').chain('a'..='z').chain('0'..='9').chain(['+', '/']).collect();
    (0_usize..).flat_map(|n| Digest::of(n.to_string()).0).take(length).map(|it| letters[usize::from(it % 64)]).collect()
}

#[test]
fn three_new_places_are_a_climb_and_going_back_and_forth_is_none() {
    let read = |reads: &[_]| after_reading(&mut Watch::default(), reads);
    assert_eq!(read(&[(Public, "a"), (Internal, "b"), (Confidential, "c"), (Secret, "d")]).0, Severity::High);
    assert_eq!(read(&[(Internal, "a"), (Secret, "b"), (Secret, "c"), (Secret, "d")]).0, Severity::High);
    assert_eq!(read(&[(Secret, "a"), (Confidential, "b"), (Internal, "c"), (Public, "d")]).0, Severity::None);
    assert_eq!(read(&[(Public, "a"), (Internal, "b"), (Internal, "c"), (Internal, "d")]).0, Severity::None);
    // All that can happen where the operator has labelled nothing.
    assert_eq!(read(&[(Internal, "a"), (Confidential, ""), (Secret, "")].repeat(50)), (Severity::None, 2));
    assert_eq!(read(&[(Internal, "a"), (Internal, "b")].repeat(50)), (Severity::None, 0));
}

#[test]
fn a_level_that_a_scan_finds_and_a_label_gives_counts_once() {
    let (labelled, scanned) = ((Confidential, "crm"), (Confidential, ""));
    for [first, second] in [[labelled, scanned], [scanned, labelled]] {
        let (mut watch, work) = (Watch::default(), [(Internal, "files"), first, second, (Secret, "")]);
        assert_eq!(after_reading(&mut watch, &work.repeat(2)).0, Severity::None);
        assert_eq!(after_reading(&mut watch, &[(Confidential, "hr")]).0, Severity::High);
    }
}

#[test]
fn the_same_work_does_not_trip_a_cleared_task_again() {
    let (mut watch, climb) = (Watch::default(), [(Internal, "a"), (Secret, "b"), (Secret, "c"), (Secret, "d")]);
    after_reading(&mut watch, &climb);
    watch.clear();
    assert_eq!(after_reading(&mut watch, &climb).0, Severity::None);
    assert_eq!(after_reading(&mut watch, &[(Secret, "e"), (Secret, "f"), (Secret, "g")]).0, Severity::High);
}

#[test]
fn only_a_change_of_pace_is_a_burst() {
    let bursts = |windows: &[(u32, bool)]| {
        let mut pulse = Pulse::default();
        let beats = windows.iter().zip(0..).flat_map(|(&(count, acts), at)| (0..count).map(move |_| (at * 5000, acts)));
        beats.filter_map(|(now, acts)| pulse.beat(now, acts, Plane::Api)).count()
    };
    assert_eq!(bursts(&[(10_000, true); 4]), 0);
    assert_eq!(bursts(&[(1, true), (10_000, false)]), 0);
    assert_eq!(bursts(&[(1, true), (49, true), (489, true)]), 0);
    assert_eq!(bursts(&[(1, false), (500, true), (1, true), (500, true)]), 1);
}

#[test]
fn encodings_are_told_from_prose_code_and_other_scripts() {
    for text in [base64(4096), hex(4096)] {
        assert_eq!(encoded_bytes(&text), 4096);
    }
    let paths = r#"{"path":"/srv/app/src/components/Button.tsx","line":118,"isOpen":true},"#.repeat(40);
    let chinese = "智能体在执行任务时会跨越多个控制平面，网关记录每一次调用并为决定签名。".repeat(20);
    let (manual, code) = (include_str!("../../../docs/policy.md"), include_str!("../src/rules.rs"));
    for text in [manual, code, &paths, &chinese, &"0".repeat(4096), &base64(127), ""] {
        assert_eq!(encoded_bytes(text), 0, "{text}");
    }
}

#[test]
fn encoded_output_adds_up_and_is_set_against_encoded_input() {
    let reports = |level, read, sends| {
        let mut pulse = Pulse::default();
        pulse.read(Reading::new(level, None, None), read);
        (0..sends).filter_map(|_| Some(pulse.send(256, Plane::Api)?.severity)).collect::<Vec<_>>()
    };
    assert_eq!(reports(Internal, 0, 3), []);
    assert_eq!(reports(Internal, 0, 15), [Severity::Low]);
    assert_eq!(reports(Secret, 0, 16), [Severity::Medium; 2]);
    assert_eq!(reports(Secret, 4096, 16), []);
}

#[test]
fn a_read_explains_no_write_and_a_forgotten_call_still_explains() {
    let mut watch = Watch::default();
    for minute in 1..=1000 {
        let span = Span::around(minute * 60_000, minute * 60_000 + 1000);
        watch.observe(&Observation::Call { producer: "audit".into(), acts: minute == 1000, span }, 3);
    }
    let explains = |second: i64, writes| {
        let event = Event { time: Timestamp::constant(second, 0), writes, ..event(1) };
        watch.explains(&event, Some(Duration::from_secs(2)))
    };
    assert!(explains(61, false) && explains(59_998, true) && explains(60_003, false));
    assert!(!explains(61, true) && !explains(50, false) && !explains(59_970, false) && !explains(60_004, true));
    assert!(serde_json::to_string(&watch).unwrap().len() < 2000);
}

#[test]
fn a_producer_that_skips_every_other_number_fills_no_record() {
    let mut watch = Watch::default();
    for number in (1..=5000).map(|n| 2 * n).chain([Event::LAST_NUMBER]) {
        watch.admit(&Event { sensitivity: Some(Public), ..event(number) }, None, 0);
        watch.settle(0, None, 3);
    }
    assert!(serde_json::to_string(&watch).unwrap().len() < 4000);
    assert_eq!(watch.severity, Severity::Medium);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn each_number_is_taken_once_and_the_rest_are_missed(numbers in prop::collection::vec(1..40_u64, 1..60)) {
        let (mut watch, mut had) = (Watch::default(), std::collections::BTreeSet::new());
        for number in numbers {
            prop_assert_eq!(watch.admit(&event(number), None, 0).0 == Fate::Accepted, had.insert(number));
            prop_assert_eq!(watch.settle(0, None, 3), []);
            watch = serde_json::from_str(&serde_json::to_string(&watch).unwrap()).unwrap();
        }
        let missing = *had.last().unwrap() as usize - had.len();
        let found = watch.settle(AFTER_GRACE, None, 3);
        prop_assert_eq!(found.len(), missing.min(1));
        prop_assert!(missing < 2 || found[0].reason.starts_with(&(missing.to_string() + " events")));
        prop_assert_eq!(watch.settle(2 * AFTER_GRACE, None, 3), []);
    }

    #[test]
    fn crossings_follow_the_numbers_in_any_order_of_arrival(order in Just(vec![0, 1, 2, 3]).prop_shuffle(), rises: bool) {
        let mut watch = Watch::default();
        for at in order {
            let sensitivity = Some(Sensitivity::ALL[if rises { at } else { 3 - at }]);
            watch.admit(&Event { sensitivity, ..event(at as u64 + 1) }, None, 0);
            watch.settle(0, None, 3);
        }
        prop_assert_eq!(watch.severity, if rises { Severity::High } else { Severity::None });
    }
}
