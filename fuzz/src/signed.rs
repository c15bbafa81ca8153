//! The fuzzer cannot sign, so whatever verifies must be one of its seeds. They are signed with [`KEY`].

use std::sync::LazyLock;

use jiff::Timestamp;
use serde_json::{Value, json};
use warden_model::{Secret, json::deserialize};
use warden_registry::{
    Proof, PublicKey, Resolution, ReviewerKey, Reviewers, Signed, SignedEvent, VerifiedManifest, VerifiedRoster,
    delegation::{Chain, SlotKey, Token, TokenSecret},
};

/// Its private half is 32 zeros.
pub(crate) static KEY: LazyLock<PublicKey> =
    LazyLock::new(|| "O2onvM62pC1io6jQKm8Nc2UyFXcd4kOmOsBIoYtZ2ik".parse().unwrap());

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const ROSTER: &str = include_str!("../seeds/statement/roster");
const STATEMENTS: [&str; 6] = [
    include_str!("../seeds/statement/chain"),
    include_str!("../seeds/statement/event"),
    include_str!("../seeds/statement/manifest"),
    include_str!("../seeds/statement/proof"),
    include_str!("../seeds/statement/resolution"),
    ROSTER,
];

/// A task's token has one spelling.
pub fn token(data: &[u8]) {
    let (key, secret) = (SlotKey::new([0; 32]), TokenSecret::new(&Secret::new("secret")));
    let is_issued = str::from_utf8(data).ok().and_then(Token::parse).is_some_and(|token| key.issued(&secret, &token));
    assert_eq!(is_issued, data == include_bytes!("../seeds/token/issued"));
}

/// No change to a signed statement makes it say anything else.
pub fn statement(data: &[u8]) {
    static SIGNED: LazyLock<Vec<Value>> = LazyLock::new(|| {
        let each = STATEMENTS.map(verified);
        assert_eq!(each.each_ref().map(Vec::len), [2, 1, 1, 2, 1, 1], "a seed does not verify");
        each.concat()
    });
    let signed = &*SIGNED;
    for said in str::from_utf8(data).map(verified).unwrap_or_default() {
        assert!(signed.contains(&said), "{said}");
    }
}

/// All that the text says with a signature behind it.
fn verified(text: &str) -> Vec<Value> {
    static REGISTRY: LazyLock<VerifiedRoster> = LazyLock::new(|| VerifiedRoster::verify(ROSTER, Some(&*KEY)).unwrap());
    static REVIEWERS: LazyLock<Reviewers> = LazyLock::new(|| {
        let key: ReviewerKey = format!("reviewer1.{}.{}", "A".repeat(22), *KEY).parse().unwrap();
        Reviewers::from([("ops".to_owned(), key)])
    });

    let (bytes, mut said) = (text.as_bytes(), Vec::new());
    if let Some(chain) = deserialize::<Chain>(bytes).ok().filter(|chain| chain.verify(&[*KEY], NOW).is_ok()) {
        said.extend(chain.0.iter().map(|link| json!(link.statement)));
    }
    if let Some(event) = deserialize::<SignedEvent>(bytes).ok().filter(|event| event.is_by(&KEY)) {
        said.push(json!(event.unverified().unwrap()));
    }
    if let Ok(resolution) = deserialize::<Signed<Resolution>>(bytes) {
        said.extend(resolution.verify(&REVIEWERS).map(|verified| json!(*verified)));
    }
    if let Ok(proof) = deserialize::<Proof>(bytes) {
        let is_by_holder = proof.is_by_holder();
        if proof.card.verify(&REGISTRY, "prod", NOW).is_ok() {
            said.push(json!(proof.card.card));
            said.extend(is_by_holder.then(|| json!(proof.terms)));
        }
    }
    said.extend(VerifiedManifest::verify(text, "crm", &KEY).map(|manifest| json!(*manifest)));
    said.extend(VerifiedRoster::verify(text, Some(&*KEY)).map(|roster| json!(*roster)));
    said
}
