//! Compares the rules, which prune and precompute, with a model that does neither.

use proptest::{
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use warden_model::Risk;
use warden_policy::{Facts, Ruling};

use crate::site::*;

#[derive(Clone, Copy, Debug)]
struct Call {
    agent: &'static str,
    action: &'static str,
    risk: Risk,
    count: Option<i64>,
}

/// Cedar's text, and its meaning. `None` is an evaluation error.
type Test = (&'static str, fn(Call) -> Option<bool>);

const PRINCIPALS: &[Test] =
    &[("principal", |_| Some(true)), (r#"principal == Agent::"intern""#, |call| Some(call.agent == "intern"))];
const ACTIONS: &[Test] = &[
    ("action", |_| Some(true)),
    (r#"action in [Action::"crm", Action::"files/write_file"]"#, |_| Some(true)),
    (r#"action in Action::"crm""#, |call| Some(call.action == REFUND)),
];
const CONDITIONS: &[Test] = &[
    ("", |_| Some(true)),
    ("when { false }", |_| Some(false)),
    (r#"when { context.risk == "read" }"#, |call| Some(call.risk == Risk::Read)),
    (r#"unless { principal == Agent::"coder" }"#, |call| Some(call.agent != "coder")),
    (r#"unless { action in Action::"files" }"#, |call| Some(call.action != WRITE)),
    (r#"when { resource == Server::"files" }"#, |call| Some(call.action == WRITE)),
    ("unless { context.args has count }", |call| Some(call.count.is_none())),
    ("when { if context.args has count then context.args.count + 1 > 5 else context.risk != \"read\" }", |call| {
        call.count.map_or(Some(call.risk != Risk::Read), |count| Some(count.checked_add(1)? > 5))
    }),
];

fn allows(policies: &[(bool, [Test; 3])], call: Call) -> bool {
    let mut permitted = policies.iter().all(|(is_permit, _)| !is_permit);
    for (is_permit, tests) in policies {
        match tests.iter().map(|(_, test)| test(call)).find(|result| *result != Some(true)) {
            None if *is_permit => permitted = true,
            None | Some(None) => return false,
            Some(Some(_)) => {}
        }
    }
    permitted
}

fn calls() -> impl Strategy<Value = Call> {
    let counts = select(&[None, Some(1), Some(9), Some(i64::MAX)][..]);
    (
        select(&["coder", "intern"][..]),
        select(&[WRITE, REFUND][..]),
        select(&[Risk::Read, Risk::Irreversible][..]),
        counts,
    )
        .prop_map(|(agent, action, risk, count)| Call {
            agent,
            action,
            risk,
            count: count.filter(|_| action == REFUND),
        })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn rules_agree_with_the_model(
        policies in prop::collection::vec((any::<bool>(), [select(PRINCIPALS), select(ACTIONS), select(CONDITIONS)]), 0..5),
        calls in prop::collection::vec(calls(), 12),
    ) {
        let text = policies.iter().map(|(is_permit, [(principal, _), (action, _), (condition, _)])| {
            format!("{} ({principal}, {action}, resource) {condition};\n", if *is_permit { "permit" } else { "forbid" })
        });
        let loaded = load(&text.collect::<String>());
        for call in calls {
            let args = call.count.map_or("{}".into(), |count| format!(r#"{{"count": {count}}}"#));
            let ruling = call_with(&loaded, call.action, &args, Facts { agent: call.agent, risk: call.risk, ..FACTS });
            prop_assert_eq!(ruling == Ruling::Allow, allows(&policies, call), "{:?}: {:?}", call, ruling);
        }
    }
}
