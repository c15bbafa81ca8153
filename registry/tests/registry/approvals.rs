use std::sync::LazyLock;

use jiff::Timestamp;
use serde_json::json;
use warden_model::{Digest, json::Document};
use warden_registry::{
    Answer, Approval, ApprovalError, Arguments, Hold, Passphrase, Place, Received, Resolution, Reviewer, Reviewers,
    Signed,
};

use crate::keys::{PASSPHRASE, key};

const PAID: &str = r#"{"cents":9007199254740993,"to":"a"}"#;
const ROUNDED: &str = r#"{"cents":9007199254740992,"to":"a"}"#;

static REVIEWERS: LazyLock<Reviewers> = LazyLock::new(|| [("ops".into(), key(1))].into());
static OPS: LazyLock<Reviewer> =
    LazyLock::new(|| REVIEWERS["ops"].unlock("ops", &Passphrase::new(PASSPHRASE)).unwrap());

fn hold() -> Hold {
    let route = json!({"agent": "a", "task": "t", "server": "bank", "manifest": Digest::of("m"), "method": "tools/call", "name": "pay"});
    let grounds = json!({
        "verdict": "STEP_UP", "risk": "irreversible", "findings": [{"cause": "injection", "reason": "a page asked"}],
        "factors": [], "reads": [], "writes": ["/w/a/b"], "hosts": ["a.test"], "leaks": [], "policy": Digest::of("p"),
    });
    let hold = json!({
        "id": "h", "status": "pending", "created": "2027-01-01T00:00:00Z", "expires": "2027-01-01T00:15:00Z",
        "call": {"route": route, "arguments": {"whole": PAID}}, "grounds": grounds,
    });
    serde_json::from_value(hold).unwrap()
}

#[test]
fn a_resolution_fits_only_what_was_shown() {
    let signed = OPS.resolve(&hold(), Answer::Approve).unwrap();
    assert!(signed.verify_for(&hold(), &REVIEWERS).is_ok());
    let changes: [fn(&mut Hold); 7] = [
        |hold| hold.id.push('2'),
        |hold| hold.expires = Timestamp::MAX,
        |hold| hold.call.arguments = Arguments::Whole(ROUNDED.into()),
        |hold| hold.call.route.task.push('2'),
        |hold| hold.call.route.manifest = Digest::default(),
        |hold| hold.grounds.findings.clear(),
        |hold| hold.grounds.policy = Digest::default(),
    ];
    for change in changes {
        let mut changed = hold();
        change(&mut changed);
        assert_eq!(signed.verify_for(&changed, &REVIEWERS).unwrap_err(), ApprovalError::OtherCall);
    }
}

#[test]
fn an_edit_another_key_and_a_stranger_are_refused() {
    let denial = OPS.resolve(&hold(), Answer::Deny).unwrap();
    let edited: Signed<Resolution> =
        serde_json::from_str(&serde_json::to_string(&denial).unwrap().replace("\"deny\"", "\"approve\"")).unwrap();
    assert_eq!(edited.verify(&REVIEWERS).unwrap_err(), ApprovalError::Signature);
    assert_eq!(denial.verify(&[("ops".into(), key(2))].into()).unwrap_err(), ApprovalError::Signature);
    assert_eq!(denial.verify(&Reviewers::new()).unwrap_err(), ApprovalError::UnknownReviewer);
}

#[test]
fn what_cannot_be_shown_can_only_be_denied() {
    let mut long = hold();
    let text = json!({"a": "é".repeat(Arguments::LONGEST)}).to_string();
    long.call.arguments = Arguments::of(Document::parse(text).unwrap().root());
    assert_eq!(OPS.resolve(&long, Answer::Approve).unwrap_err(), ApprovalError::TooLong);
    assert!(OPS.resolve(&long, Answer::Deny).unwrap().verify_for(&long, &REVIEWERS).is_ok());
}

#[test]
fn a_server_checks_the_call_that_it_received() {
    let hold = hold();
    let check = |decision, (server, tool), arguments: &str, now| {
        let approval = Approval { route: hold.call.route.clone(), resolution: OPS.resolve(&hold, decision).unwrap() };
        let arguments = Document::parse(arguments).unwrap();
        approval.verify(Received { server, tool, arguments: arguments.root() }, &REVIEWERS, now).err()
    };
    let (own, now) = (("bank", "pay"), hold.created);
    assert_eq!(check(Answer::Approve, own, r#"{ "to": "\u0061", "cents": 9007199254740993 }"#, now), None);
    assert_eq!(check(Answer::Approve, own, ROUNDED, now), Some(ApprovalError::OtherCall));
    assert_eq!(check(Answer::Approve, ("shop", "pay"), PAID, now), Some(ApprovalError::OtherCall));
    assert_eq!(check(Answer::Approve, ("bank", "lend"), PAID, now), Some(ApprovalError::OtherCall));
    assert_eq!(check(Answer::Approve, own, PAID, hold.expires), Some(ApprovalError::Expired));
    assert_eq!(check(Answer::Deny, own, PAID, now), Some(ApprovalError::Denied));
}

#[test]
fn a_folder_is_offered_once() {
    let mut grounds = hold().grounds;
    (grounds.writes, grounds.reads) = (vec!["/w/a/x".into(), "/w/b/y".into()], vec!["/w/a/z".into()]);
    assert_eq!(Place::offered_by(&grounds)[1..], [Place::Folder("/w/a".into()), Place::Folder("/w/b".into())]);
}

#[test]
fn a_grant_names_a_place_of_its_hold_and_never_replaces_an_approval() {
    let mut hold = hold();
    let grant = |hold: &Hold, place| OPS.grant(hold, place, Timestamp::MAX);
    assert_eq!(Place::offered_by(&hold.grounds), [Place::Host("a.test".into()), Place::Folder("/w/a".into())]);
    assert!(grant(&hold, Place::Folder("/w".into())).unwrap().verify_for(&hold, &REVIEWERS).is_ok());
    for place in [Place::Host("b.a.test".into()), Place::Folder("/w/a/bc".into()), Place::Folder(String::new())] {
        assert_eq!(grant(&hold, place).unwrap_err(), ApprovalError::OtherPlace);
    }
    hold.grounds.findings[0].cause = "approval_required".into();
    assert_eq!(grant(&hold, Place::Host("a.test".into())).unwrap_err(), ApprovalError::NotGrantable);
}
