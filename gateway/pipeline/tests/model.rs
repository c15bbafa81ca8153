//! Compares the pipeline with a model that takes the strictest answer of every layer and rule.
#![cfg(test)]

use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use warden_model::{Label, Risk, Scope, Stages, ToolId, Verdict, json::Document};
use warden_pipeline::{admittance::Offer, *};
use warden_policy::{Policies, Source};
use warden_provenance::Dossier;

const TOOL: &str =
    r#"{"name":"t","inputSchema":{"type":"object","required":["n"],"properties":{"n":{"type":"integer"}}}}"#;

/// Cedar's text, and its meaning. None is an evaluation error.
type Test = (&'static str, fn(i64) -> Option<bool>);

const TESTS: &[Test] = &[
    ("true", |_| Some(true)),
    ("false", |_| Some(false)),
    ("context.args.n > 5", |n| Some(n > 5)),
    ("context.args.n == 7", |n| Some(n == 7)),
    ("context.args.n + 1 < 3", |n| Some(n.checked_add(1)? < 3)),
];
const FORBIDS: &[Verdict] = &[Verdict::Modify, Verdict::Defer, Verdict::StepUp, Verdict::Deny, Verdict::Suspend];

#[derive(Clone, Debug)]
struct World {
    permits: Vec<Test>,
    /// MODIFY is a redaction.
    forbids: Vec<(Verdict, Test)>,
    most: Option<i64>,
    is_granted: bool,
    is_in_task: Option<bool>,
    needs_approval: bool,
    n: i64,
}

impl World {
    fn final_n(&self) -> i64 {
        self.most.map_or(self.n, |most| self.n.min(most))
    }

    fn has_error(&self) -> bool {
        self.permits
            .iter()
            .chain(self.forbids.iter().map(|(_, test)| test))
            .any(|test| test.1(self.final_n()).is_none())
    }

    fn model(&self) -> Verdict {
        if !self.is_granted || self.is_in_task == Some(false) {
            return Verdict::Deny;
        }
        let holds = |test: &Test| test.1(self.final_n()) == Some(true);
        let others = [
            (Verdict::Deny, self.has_error() || !(self.permits.is_empty() || self.permits.iter().any(holds))),
            (Verdict::StepUp, self.needs_approval),
            (Verdict::Modify, self.final_n() != self.n),
        ];
        let answers = self.forbids.iter().map(|(verdict, test)| (*verdict, holds(test))).chain(others);
        answers.filter(|(_, applies)| *applies).map(|(verdict, _)| verdict).max().unwrap_or(Verdict::Allow)
    }

    fn policy(&self) -> String {
        let permits = self.permits.iter().map(|test| ("permit".to_owned(), test.0));
        let forbids = self.forbids.iter().map(|(verdict, test)| match verdict {
            Verdict::Modify => (r#"@redact("secrets") forbid"#.to_owned(), test.0),
            _ => (format!("@verdict({:?}) forbid", verdict.as_str()), test.0),
        });
        let clamp = self.most.map(|most| (format!(r#"@clamp("n <= {most}") forbid"#), "true"));
        let all = permits.chain(forbids).chain(clamp);
        all.map(|(start, test)| format!("{start} (principal, action, resource) when {{ {test} }};\n")).collect()
    }

    fn pipeline(&self) -> Verdict {
        let definition = Definition::new(Document::parse(TOOL).unwrap()).unwrap();
        let described = warden_policy::Action {
            server: "s",
            name: "s/t",
            input_schema: definition.input_schema(),
            output_schema: None,
        };
        let policies =
            Policies::load(&[Source { name: "p".into(), text: self.policy() }], &[described], &["a"]).unwrap();
        let action = &Action {
            name: "s/t".into(),
            server: "s".into(),
            tool: Some(ToolId::new("s", "t")),
            definition,
            risk: Risk::Read,
            is_risk_stated: true,
            is_remote: true,
            opens_any_host: false,
            is_own: false,
            label: Label::default(),
            needs_approval: self.needs_approval,
            rules: policies.rules("s/t"),
            quotas: Vec::new(),
            reach: None,
        };
        let scope = |covers| Scope(vec![if covers { "s/*" } else { "s/other" }.parse().unwrap()]);
        let (grant, task_scope, counts) = (&scope(self.is_granted), self.is_in_task.map(scope), &Counters::new());
        let (task_scope, stages, seen) = (task_scope.as_ref(), Stages::default(), Label::default());
        let authority = Authority { agent: "a", user: None, root_task: "t", grant, cards: &[], task_scope, stages };
        let given = Document::parse(format!(r#"{{"n":{}}}"#, self.n)).unwrap();
        let amendment = amend(authority, action, given.root(), seen, false, counts);
        let (amendment, offer) = (amendment.as_ref(), Offer::AsPinned);
        let arguments = amendment.map_or(&given, |amendment| &amendment.arguments).root();
        assert_eq!(arguments.get("n").unwrap().as_i64(), Some(self.final_n()));
        let mut prepared = prepare(Call { authority, action, arguments, amendment, counts, offer, continues: false });
        prepared.examine(Task { dossier: &mut Dossier::new([0; 16]), objective: None, seen, outputs: &[] });
        prepared.decide(Signals::default()).verdict()
    }
}

fn worlds() -> impl Strategy<Value = World> {
    use prop::{bool::weighted, collection::vec, option};
    let policies = (vec(select(TESTS), 0..2), vec((select(FORBIDS), select(TESTS)), 0..3), option::of(1..9_i64));
    let layers = (weighted(0.9), option::of(weighted(0.8)), weighted(0.1));
    (policies, layers, select(&[1, 4, 7, 9, i64::MAX][..])).prop_map(
        |((permits, forbids, most), (is_granted, is_in_task, needs_approval), n)| World {
            permits,
            forbids,
            most,
            is_granted,
            is_in_task,
            needs_approval,
            n,
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_pipeline_agrees_with_the_model_and_an_error_never_allows(world in worlds()) {
        let verdict = world.pipeline();
        prop_assert_eq!(verdict, world.model(), "{}", world.policy());
        prop_assert!(!world.has_error() || verdict.is_final());
    }

    #[test]
    fn adding_a_forbid_or_a_layer_never_allows_more(
        world in worlds(),
        forbid in (select(FORBIDS), select(TESTS)),
        is_in_task: bool,
    ) {
        let forbids = [forbid].into_iter().chain(world.forbids.clone()).collect();
        let tighter = [
            World { forbids, ..world.clone() },
            World { needs_approval: true, ..world.clone() },
            World { is_in_task: world.is_in_task.or(Some(is_in_task)), ..world.clone() },
        ];
        // A call that an earlier layer denies does not reach the policy that would suspend for it.
        let before = world.pipeline().min(Verdict::Deny);
        prop_assert!(tighter.iter().all(|world| world.pipeline() >= before));
    }
}
