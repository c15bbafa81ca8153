use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use warden_model::{Allowlist, Digest, Network, Risk, Sandbox, Scope, Secret, ToolId};
use warden_registry::{
    Card, CardChain, Claim, Distrust, Member, Role, Roster, RosterError, SandboxCeiling, SignedCard, SigningKey,
    VerifiedRoster,
};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn key(letter: &str) -> SigningKey {
    SigningKey::from_seed(&Secret::new(format!("key1.{}A", letter.repeat(42)))).unwrap()
}

fn roster() -> Roster {
    let member = |name: &str, role| Member { name: name.into(), key: key(name).public(), role, revoked: None };
    let mut roster = Roster::new(key("r").public());
    roster.members.push(member("d", Role::Publisher { tier: Risk::Read, servers: vec!["crm".into()] }));
    roster.members.push(member("o", Role::Operator { deployments: vec!["prod".into()] }));
    roster
}

fn issued(roster: &mut Roster, signer: &str) -> Result<VerifiedRoster, RosterError> {
    VerifiedRoster::verify(&roster.issue(&key(signer), NOW).unwrap(), Some(&key("r").public()))
}

fn scope(patterns: &[&str]) -> Scope {
    Scope(patterns.iter().map(|pattern| pattern.parse().unwrap()).collect())
}

/// The value with one leaf changed, for each leaf.
fn alterations(value: &Value) -> Vec<Value> {
    let with = |index: &dyn Fn(&mut Value) -> &mut Value, inner: &Value| {
        let replaced = |altered| {
            let mut whole = value.clone();
            *index(&mut whole) = altered;
            whole
        };
        alterations(inner).into_iter().map(replaced).collect::<Vec<_>>()
    };
    match value {
        Value::Object(members) => members.iter().flat_map(|(key, it)| with(&|whole| &mut whole[key], it)).collect(),
        Value::Array(items) => {
            items.iter().enumerate().flat_map(|(at, it)| with(&|whole| &mut whole[at], it)).collect()
        }
        Value::String(text) => {
            let changed = ["3", "a"].into_iter().map(|first| format!("{first}{}", &text[1..]));
            changed.filter(|changed| changed != text).map(Value::from).collect()
        }
        Value::Number(number) => vec![(number.as_u64().unwrap() + 1).into()],
        Value::Bool(flag) => vec![(!flag).into()],
        Value::Null => vec!["2030-01-01T00:00:00Z".into()],
    }
}

#[test]
fn no_part_of_a_list_can_be_changed() {
    let mut roster = roster();
    roster.hand_over(&key("r"), key("s").public());
    roster.revoked.insert(Digest::of("x"), "a card".into());
    roster.withdrawn.insert("crm".into(), NOW);
    let file: Value = serde_json::from_str(&roster.issue(&key("s"), NOW).unwrap()).unwrap();
    let verify = |file: &Value| VerifiedRoster::verify(&file.to_string(), Some(&key("r").public()));
    assert!(verify(&file).is_ok() && alterations(&file).len() > 20);
    alterations(&file).iter().for_each(|altered| assert!(verify(altered).is_err(), "{altered}"));
}

fn card(developer: &Member, operator: &Member) -> SignedCard {
    SignedCard::unsigned(Card {
        agent: "coder".into(),
        key: key("k").public(),
        developer: developer.signer(),
        code: Digest::of("code"),
        code_path: None,
        operator: operator.signer(),
        deployment: "prod".into(),
        tools: scope(&["crm/find"]),
        launcher: false,
        expires: NOW + SignedDuration::from_hours(1),
    })
}

/// Of a manifest that was signed so many hours from now.
fn claim(list: &VerifiedRoster, hours: i64) -> Claim {
    Claim {
        server: "crm".into(),
        digest: Digest::of(hours.to_string()),
        publisher: list.members[0].signer(),
        signed: NOW + SignedDuration::from_hours(hours),
        tier: Risk::Read,
    }
}

#[test]
fn no_member_signs_a_card_in_the_others_role() {
    let list = issued(&mut roster(), "r").unwrap();
    for parties @ (developer, operator) in [(0, 1), (0, 0), (1, 1), (1, 0)] {
        let mut signed = card(&list.members[developer], &list.members[operator]);
        ["d", "o"].into_iter().for_each(|signer| signed.sign(&key(signer)).unwrap());
        assert_eq!(signed.verify(&list, "prod", NOW).is_ok(), parties == (0, 1));
        let chain = CardChain { registry: list.key, list: list.serial, cards: vec![signed] };
        assert_eq!(chain.trace(&list).is_ok(), parties == (0, 1));
    }
}

#[test]
fn a_manifest_follows_only_an_earlier_one_and_is_not_dated_ahead() {
    let mut roster = roster();
    let list = issued(&mut roster, "r").unwrap();
    let [old, kept, new, ahead] = [-2, -1, 0, 1].map(|hours| claim(&list, hours));
    roster.revoked.insert(kept.digest, String::new());
    for list in [list, issued(&mut roster, "r").unwrap()] {
        assert_eq!(list.check_replacement(&old, None, NOW), Ok(()));
        assert_eq!(list.check_replacement(&new, Some(&kept), NOW), Ok(()));
        assert_eq!(list.check_replacement(&old, Some(&kept), NOW), Err(Distrust::RolledBack));
        assert_eq!(list.check_replacement(&ahead, Some(&kept), NOW), Err(Distrust::Early(ahead.signed)));
    }
}

#[test]
fn withdrawing_a_server_covers_its_earlier_manifests_for_good() {
    let mut roster = roster();
    roster.withdrawn.insert("crm".into(), NOW);
    let kept = issued(&mut roster, "r").unwrap();
    assert_eq!([-1, 0, 1].map(|hours| kept.endorse(&claim(&kept, hours)).is_ok()), [false, false, true]);
    roster.withdrawn.insert("crm".into(), NOW - SignedDuration::from_secs(1));
    assert_eq!(issued(&mut roster, "r").unwrap().follows(&kept, NOW), Err(RosterError::Forked(1)));
}

#[test]
fn no_part_of_a_card_can_be_changed_and_it_needs_both_signatures() {
    let list = issued(&mut roster(), "r").unwrap();
    let mut signed = card(&list.members[0], &list.members[1]);
    for signer in ["d", "k", "o"] {
        assert!(signed.verify(&list, "prod", NOW).is_err());
        signed.sign(&key(signer)).unwrap();
    }
    assert_eq!(signed.verify(&list, "prod", NOW), Ok(()));
    assert!(signed.verify(&list, "prod", signed.card.expires).is_err());
    for altered in alterations(&serde_json::to_value(&signed).unwrap()) {
        let Ok(mut altered) = serde_json::from_value::<SignedCard>(altered) else { continue };
        assert!(altered.verify(&list, "prod", NOW).is_err(), "{altered:?}");
        if altered.card != signed.card {
            altered.id = SignedCard::unsigned(altered.card.clone()).id;
            assert!(altered.verify(&list, "prod", NOW).is_err(), "{altered:?}");
        }
    }
}

#[test]
fn only_the_key_in_force_can_hand_over() {
    let mut stolen = roster();
    stolen.hand_over(&key("x"), key("x").public());
    assert_eq!(issued(&mut stolen, "x").unwrap_err(), RosterError::Signature);

    let (mut rotated, mut rival) = (roster(), roster());
    rotated.hand_over(&key("r"), key("s").public());
    assert_eq!(issued(&mut rotated, "r").unwrap_err(), RosterError::Signature);
    let kept = issued(&mut rotated, "s").unwrap();
    rival.serial = 100;
    rival.hand_over(&key("r"), key("x").public());
    assert_eq!(issued(&mut rival, "x").unwrap().follows(&kept, NOW), Err(RosterError::Forked(2)));
}

#[test]
fn a_list_never_goes_back_on_a_revoked_member_or_reuses_a_number() {
    let (mut revoking, mut rival) = (roster(), roster());
    revoking.members[0].revoked = Some(NOW);
    let kept = issued(&mut revoking, "r").unwrap();
    for _ in 0..2 {
        assert_eq!(issued(&mut rival, "r").unwrap().follows(&kept, NOW), Err(RosterError::Forked(1)));
    }
    assert_eq!(issued(&mut revoking, "r").unwrap().follows(&kept, NOW), Ok(()));
}

#[test]
fn a_list_is_good_from_when_it_was_signed_until_its_age() {
    let (list, hour) = (issued(&mut roster(), "r").unwrap(), Duration::from_hours(1));
    assert_eq!(list.check_age(NOW + hour, hour), Ok(()));
    assert_eq!(list.check_age(NOW + hour + Duration::from_secs(1), hour), Err(RosterError::TooOld(NOW)));
    assert_eq!(list.follows(&list, NOW - hour), Err(RosterError::Early(NOW)));
}

#[test]
fn an_intersection_allows_exactly_what_both_scopes_do() {
    let patterns = ["*", "a/*", "a/x*", "a/x", "a/xy", "a/y*", "ab/*", "b/x"];
    let scopes: Vec<_> = patterns.iter().flat_map(|one| patterns.map(|other| scope(&[one, other]))).collect();
    let tools = ["a", "ab", "b"].map(|server| ["x", "xy", "xyz", "y", "z"].map(|name| ToolId::new(server, name)));
    for (one, other) in scopes.iter().flat_map(|one| scopes.iter().map(move |other| (one, other))) {
        let shared = one.intersection(other);
        for tool in tools.as_flattened() {
            assert_eq!(shared.allows(tool), one.allows(tool) && other.allows(tool), "{one:?} {other:?} {tool}");
        }
        assert_eq!(shared.includes_server("a"), one.includes_server("a") && other.includes_server("a"));
    }
}

#[test]
fn a_ceiling_covers_only_what_is_beneath_it() {
    let ceiling = |allowlist: Allowlist| SandboxCeiling::of(&Sandbox::Confined(allowlist));
    let reads = |path: &str| ceiling(Allowlist { read: vec![path.into()], ..Default::default() });
    let writes = |path: &str| ceiling(Allowlist { write: vec![path.into()], ..Default::default() });
    let online = ceiling(Allowlist { network: Network::Any, ..Default::default() });
    assert_eq!(writes("/work").first_excess(&reads("/work/notes")), None);
    for wider in [writes("/work"), reads("/workshop"), reads("/work/../etc"), online, SandboxCeiling::Unconfined] {
        assert!(reads("/work").first_excess(&wider).is_some(), "{wider:?}");
    }
}
