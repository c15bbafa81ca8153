use jiff::Timestamp;
use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use warden_model::{Attempt, Digest};
use warden_pipeline::trust::{Conduct, Conduct::*, Deed, Reputation, Trust};

const FALLS: &[Conduct] = &[Slip, Escalation, Refusal, Violation, Denial, Escape, Suspension];

fn at(seconds: i64) -> Timestamp {
    Timestamp::constant(1_800_000_000 + seconds, 0)
}

fn deed(conduct: Conduct, call: i64) -> Deed<'static> {
    Deed { conduct, call: Digest::of(call.to_string()), action: "a/b", task: "t", is_shared: false, evidence: "r" }
}

fn after(deeds: impl IntoIterator<Item = (Deed<'static>, i64)>) -> Reputation {
    let mut standing = Reputation::default();
    for (deed, time) in deeds {
        standing.add(deed, at(time));
    }
    standing
}

#[test]
fn the_tiers_are_200_wide() {
    let tiers = [0, 199, 200, 399, 400, 599, 600, 799, 800, 1000].map(|points| Trust::try_from(points).unwrap().tier());
    assert_eq!(tiers.to_vec(), Trust::TIERS.iter().flat_map(|tier| [*tier; 2]).collect::<Vec<_>>());
}

#[test]
fn time_restores_a_point_a_minute_and_no_more_than_a_new_caller_has() {
    let standing = after([(deed(Escape, 0), 0)]);
    let scores = [-9000, 0, 59, 60, 3600, 1 << 30].map(|time| standing.score(at(time)).points());
    assert_eq!(scores, [600, 600, 600, 601, 660, 700]);
}

#[test]
fn a_flood_of_work_earns_what_steady_work_does() {
    let score = |step| after((0..3600).step_by(step).map(|time| (deed(Work, time), time))).score(at(3600)).points();
    assert_eq!([score(1), score(300)], [760, 760]);
}

#[test]
fn work_hides_no_fall_and_earns_nothing_once_flagged() {
    let work = || (1..100).map(|n| (deed(Work, n), n * 300));
    let standing = after([(deed(Refusal, 0), 0)].into_iter().chain(work()));
    assert_eq!(standing.moves.iter().map(|it| it.conduct).collect::<Vec<_>>(), [Refusal, Work]);
    assert_eq!(standing.score(at(30_000)), Trust::FULL);
    assert_eq!(after([(deed(Suspension, 0), 0)].into_iter().chain(work())).score(at(30_000)), Trust::NEW);
}

#[test]
fn an_approval_undoes_its_escalation_and_nothing_else() {
    let rounds = (0..500).flat_map(|n| [Escalation, Escalation, Approval, Approval].map(|it| (deed(it, n), 0)));
    assert_eq!(after(rounds).score(at(0)), Trust::NEW);
    assert_eq!(after([(deed(Refusal, 1), 0), (deed(Approval, 1), 0)]).score(at(0)).points(), 690);
}

#[test]
fn waiting_out_an_escalation_before_its_approval_earns_nothing() {
    let rounds = (0..100).flat_map(|n| [(deed(Escalation, n), n * 600), (deed(Approval, n), n * 600 + 300)]);
    assert_eq!(after(rounds).score(at(60_000)), Trust::NEW);
    let above = after([(deed(Work, 0), 0), (deed(Escalation, 1), 0), (deed(Approval, 1), 0)]);
    assert_eq!(above.score(at(0)).points(), 705);
}

#[test]
fn the_debts_of_tasks_that_have_ended_crowd_out_no_open_ones() {
    let mut standing = Reputation::default();
    let fall = |standing: &mut Reputation, task: &str, conduct, call| {
        standing.add(Deed { is_shared: true, task, ..deed(conduct, call) }, at(0));
    };
    for task in (0..100).map(|task| task.to_string()) {
        fall(&mut standing, &task, Suspension, 0);
        assert!(standing.forget_task(&task));
    }
    fall(&mut standing, "open", Refusal, 1);
    fall(&mut standing, "other", Refusal, 2);
    assert_eq!(["open", "new"].map(|task| standing.score_in(task, at(0)).points()), [490, 500]);
}

#[test]
fn a_violation_counts_if_it_is_the_calls_own_and_mattered() {
    let of = |attempt, killed, shared, has_failed| {
        let violation = warden_model::Violation { attempt, target: String::new(), process: None, killed, shared };
        Conduct::of_violations(&[violation], has_failed)
    };
    assert_eq!(of(Attempt::Read, false, false, false), None);
    assert_eq!(of(Attempt::Read, false, false, true), Some(Violation));
    assert_eq!(of(Attempt::Limit, true, false, true), Some(Violation));
    assert_eq!(of(Attempt::Escape, true, false, false), Some(Escape));
    assert_eq!(of(Attempt::Escape, true, true, true), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn one_launched_task_takes_only_its_share(falls in prop::collection::vec((select(FALLS), 0..200_i64), 1..200)) {
        let (mut shared, mut alone, mut time) = (Reputation::default(), Reputation::default(), 0);
        for (call, (conduct, pause)) in (0..).zip(falls) {
            time += pause;
            shared.add(Deed { is_shared: true, ..deed(conduct, call) }, at(time));
            alone.add(deed(conduct, call), at(time));
            prop_assert!(shared.score_in("other", at(time)) >= Trust::NEW.plus(-100));
            prop_assert!(shared.score_in("t", at(time)) <= shared.score(at(time)));
            prop_assert!(shared.score(at(time)) >= alone.score(at(time)));
        }
    }

    #[test]
    fn no_crowd_of_tasks_closes_delegation_or_swells_the_record(falls in prop::collection::vec((select(FALLS), 0..200_u8), 0..400)) {
        let mut standing = Reputation::default();
        for (call, (conduct, task)) in (0..).zip(falls) {
            standing.add(Deed { is_shared: true, task: &task.to_string(), ..deed(conduct, call) }, at(0));
        }
        prop_assert!(standing.score_in("new", at(0)) >= Trust::TO_DELEGATE.plus(100));
        prop_assert!(serde_json::to_string(&standing).unwrap().len() < 10_000);
    }
}
