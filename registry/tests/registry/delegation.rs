//! No chain, however it is built or tampered with, gains a tool or outlives its parent.

use std::time::Duration;

use jiff::Timestamp;
use proptest::{collection::vec, option, prelude::*, sample::Index, test_runner::RngSeed};
use warden_model::{Scope, Secret, ToolId};
use warden_registry::{SigningKey, delegation::*};

const TOOLS: [&str; 7] = ["a/read", "a/read_all", "a/rename", "a/write", "a/x/y", "ab/read", "b/read"];
const PATTERNS: [&str; 10] = ["*", "a/*", "a/r*", "a/read*", "a/read", "a/write", "a/x/*", "ab/*", "b/*", "b/read"];
const CAPS: Caps = Caps { depth: 4, children: 3 };
const HOLD_TTL: u64 = 15;

#[derive(Clone, Debug)]
enum Step {
    Delegate(Index, Option<Scope>, Option<u64>),
    Renew(Index, u64),
    Hold(Index),
    Wait(u64),
}

#[derive(Clone, Debug)]
enum Tampering {
    Tools(Index, Option<Scope>),
    Expires(Index, Option<u64>),
    Parent(Index, Option<Index>),
    Drop(Index),
    Swap(Index, Index),
    /// With any link that was ever signed.
    Replace(Index, Index),
    Append(Index),
    SignWithOwnKey(Index),
}

struct Node {
    parent: Option<usize>,
    tools: Option<Scope>,
    term: Option<Term>,
    /// The latest time that an opening or a renewal asked for.
    granted: u64,
}

/// A family of tasks, grown by the rules that the gateway applies.
struct Tree {
    nodes: Vec<Node>,
    now: u64,
    signed: Vec<SignedLink>,
}

fn key(letter: &str) -> SigningKey {
    SigningKey::from_seed(&Secret::new(format!("key1.{}A", letter.repeat(42)))).unwrap()
}

fn time(seconds: u64) -> Timestamp {
    Timestamp::from_second(seconds as i64).unwrap()
}

/// Written apart from `Scope`, so that a fault there cannot hide itself.
fn callable(scope: Option<&Scope>) -> Vec<&'static str> {
    let matches =
        |pattern: &str, tool: &str| pattern.split_once('*').map_or(pattern == tool, |it| tool.starts_with(it.0));
    let allows = |tool: &&str| scope.is_none_or(|scope| scope.0.iter().any(|it| matches(it.as_str(), tool)));
    TOOLS.into_iter().filter(allows).collect()
}

fn allowed(chain: &VerifiedChain<'_>) -> Vec<&'static str> {
    let allows =
        |tool: &&str| tool.split_once('/').is_some_and(|(server, name)| chain.allows(&ToolId::new(server, name)));
    TOOLS.into_iter().filter(allows).collect()
}

fn link(task: usize, parent: Option<usize>, tools: Option<Scope>, expires: Option<Timestamp>) -> Link {
    let (task, parent) = (task.to_string(), parent.map(|parent| parent.to_string()));
    Link { format: Link::FORMAT, task, parent, agent: "coder".into(), user: None, tools, expires }
}

impl Tree {
    fn grow(steps: Vec<Step>, check: impl Fn(&Self)) -> Self {
        let term = Some(Term::new(time(0), Duration::from_secs(60)));
        let mut tree =
            Self { nodes: vec![Node { parent: None, tools: None, term, granted: 60 }], now: 0, signed: vec![] };
        tree.sign(0);
        for step in steps {
            tree.take(step);
            check(&tree);
        }
        tree
    }

    fn take(&mut self, step: Step) {
        let (now, count) = (time(self.now), self.nodes.len());
        match step {
            Step::Delegate(parent, tools, ttl) => {
                let (parent, term) = (parent.index(count), ttl.map(|ttl| Term::new(now, Duration::from_secs(ttl))));
                let wanted = Bounds { tools: tools.as_ref(), expires: term.map(|term| term.expires) };
                let room = CAPS.admit(self.line(parent).len() - 1, self.children(parent));
                if let Ok(tools) = room.and(self.bounds(parent).narrow(wanted)).map(|child| child.tools.cloned()) {
                    self.nodes.push(Node { parent: Some(parent), tools, term, granted: self.now + ttl.unwrap_or(0) });
                    self.sign(count);
                }
            }
            Step::Renew(task, ttl) => {
                let task = task.index(count);
                let ceiling = self.nodes[task].parent.and_then(|parent| self.bounds(parent).expires);
                let node = &mut self.nodes[task];
                if let Some(term) = node.term.and_then(|term| term.renewed(now, Duration::from_secs(ttl), ceiling)) {
                    assert!(!node.term.unwrap().is_over(now), "a task came back to life");
                    (node.term, node.granted) = (Some(term), node.granted.max(self.now + ttl));
                    self.sign(task);
                }
            }
            Step::Hold(task) => {
                let line = self.line(task.index(count)).into_iter();
                let (owners, mut terms): (Vec<_>, Vec<_>) =
                    line.filter_map(|it| Some((it, self.nodes[it].term?))).unzip();
                extend(&mut terms, now, Duration::from_secs(HOLD_TTL));
                for (task, term) in owners.into_iter().zip(terms) {
                    let old = self.nodes[task].term.replace(term).unwrap();
                    assert!(term == old || (term.expires >= old.expires && !old.is_over(now) && !old.is_extended));
                    self.sign(task);
                }
            }
            Step::Wait(seconds) => self.now += seconds,
        }
    }

    fn line(&self, task: usize) -> Vec<usize> {
        std::iter::successors(Some(task), |task| self.nodes[*task].parent).collect()
    }

    fn children(&self, task: usize) -> usize {
        self.nodes.iter().filter(|node| node.parent == Some(task)).count()
    }

    fn bounds(&self, task: usize) -> Bounds<'_> {
        let expires = self.line(task).into_iter().find_map(|task| self.nodes[task].term).map(|term| term.expires);
        Bounds { tools: self.nodes[task].tools.as_ref(), expires }
    }

    fn sign(&mut self, task: usize) {
        let Node { parent, tools, term, .. } = &self.nodes[task];
        self.signed.push(link(task, *parent, tools.clone(), term.map(|term| term.expires)).sign(&key("g")));
    }

    fn chain(&self, task: usize) -> Chain {
        let latest = |task: usize| self.signed.iter().rfind(|it| it.statement.task == task.to_string()).cloned();
        Chain(self.line(task).into_iter().rev().filter_map(latest).collect())
    }

    fn tamper(&self, links: &mut Vec<SignedLink>, tampering: Tampering) {
        let count = links.len();
        match tampering {
            Tampering::Append(other) => links.push(other.get(&self.signed).clone()),
            _ if count == 0 => {}
            Tampering::Tools(at, tools) => at.get_mut(links).statement.tools = tools,
            Tampering::Expires(at, expires) => at.get_mut(links).statement.expires = expires.map(time),
            Tampering::Parent(at, to) => {
                at.get_mut(links).statement.parent = to.map(|to| to.index(self.nodes.len()).to_string());
            }
            Tampering::Drop(at) => drop(links.remove(at.index(count))),
            Tampering::Swap(one, other) => links.swap(one.index(count), other.index(count)),
            Tampering::Replace(at, other) => *at.get_mut(links) = other.get(&self.signed).clone(),
            Tampering::SignWithOwnKey(at) => {
                let link = at.get_mut(links);
                *link = Link { tools: None, expires: None, ..link.statement.clone() }.sign(&key("o"));
            }
        }
    }
}

fn scopes() -> impl Strategy<Value = Option<Scope>> {
    let patterns = vec(prop::sample::select(&PATTERNS[..]).prop_map(|text| text.parse().unwrap()), 0..4);
    option::weighted(0.7, patterns.prop_map(Scope))
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let task = any::<Index>;
    let step = prop_oneof![
        6 => (task(), scopes(), option::of(1..70_u64)).prop_map(|(at, tools, ttl)| Step::Delegate(at, tools, ttl)),
        2 => (task(), 1..90_u64).prop_map(|(at, ttl)| Step::Renew(at, ttl)),
        2 => task().prop_map(Step::Hold),
        1 => (1..25_u64).prop_map(Step::Wait),
    ];
    vec(step, 0..40)
}

fn tamperings() -> impl Strategy<Value = Vec<Tampering>> {
    let at = any::<Index>;
    let tampering = prop_oneof![
        (at(), scopes()).prop_map(|(at, tools)| Tampering::Tools(at, tools)),
        (at(), option::of(0..500_u64)).prop_map(|(at, expires)| Tampering::Expires(at, expires)),
        (at(), option::of(at())).prop_map(|(at, to)| Tampering::Parent(at, to)),
        at().prop_map(Tampering::Drop),
        (at(), at()).prop_map(|(one, other)| Tampering::Swap(one, other)),
        (at(), at()).prop_map(|(at, other)| Tampering::Replace(at, other)),
        at().prop_map(Tampering::Append),
        at().prop_map(Tampering::SignWithOwnKey),
    ];
    vec(tampering, 1..4)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn however_a_family_grows_each_child_is_within_its_parent(steps in steps()) {
        let tree = Tree::grow(steps, |tree| {
            for (task, node) in tree.nodes.iter().enumerate() {
                assert!(tree.line(task).len() <= CAPS.depth + 1 && tree.children(task) <= CAPS.children);
                assert!(node.term.is_none_or(|term| term.expires <= time(node.granted + HOLD_TTL)));
                let (own, above) = (tree.bounds(task), tree.bounds(node.parent.unwrap_or(task)));
                assert!(callable(own.tools).iter().all(|tool| callable(above.tools).contains(tool)));
                assert!(own.expires.unwrap() <= above.expires.unwrap());
            }
        });
        for task in 0..tree.nodes.len() {
            let (chain, bounds) = (tree.chain(task), tree.bounds(task));
            let expires = bounds.expires.unwrap();
            prop_assert_eq!(chain.verify(&[key("g").public()], time(0)).unwrap().bounds(), bounds);
            prop_assert_eq!(chain.verify(&[key("g").public()], expires).unwrap_err(), ChainError::Expired(expires));
        }
    }

    #[test]
    fn a_tampered_chain_fails_or_gives_its_holder_no_more(
        steps in steps(),
        attempts in vec((any::<Index>(), tamperings()), 8),
    ) {
        let tree = Tree::grow(steps, |_| {});
        for (task, tamperings) in attempts {
            let mut chain = tree.chain(task.index(tree.nodes.len()));
            tamperings.into_iter().for_each(|tampering| tree.tamper(&mut chain.0, tampering));
            if let Ok(verified) = chain.verify(&[key("g").public()], time(0)) {
                prop_assert!(chain.0.iter().all(|link| tree.signed.contains(link)));
                for task in tree.line(verified.holder().task.parse().unwrap()) {
                    let truth = tree.bounds(task);
                    prop_assert!(allowed(&verified).iter().all(|tool| callable(truth.tools).contains(tool)));
                    prop_assert!(verified.bounds().expires.unwrap() <= truth.expires.unwrap());
                }
            }
        }
    }

    #[test]
    fn not_even_the_gateways_key_can_widen_a_chain(wishes in vec((scopes(), option::of(1..9_u64)), 1..4)) {
        let links = wishes.iter().enumerate().map(|(task, (tools, expires))| {
            link(task, task.checked_sub(1), tools.clone(), expires.map(time)).sign(&key("g"))
        });
        let chain = Chain(links.collect());
        match chain.verify(&[key("g").public()], time(0)) {
            Ok(verified) => for (tools, expires) in &wishes {
                prop_assert!(allowed(&verified).iter().all(|tool| callable(tools.as_ref()).contains(tool)));
                prop_assert!(expires.is_none_or(|expires| verified.bounds().expires.unwrap() <= time(expires)));
            },
            Err(error) => prop_assert!(matches!(error, ChainError::Excess(2.., _)), "{}", error),
        }
    }

    #[test]
    fn a_token_with_any_character_changed_is_refused(at in any::<Index>(), other in "[ -~]") {
        let (slot, secret) = (SlotKey::new([1; 32]), TokenSecret::new(&Secret::new("the gateway's")));
        let mut text = slot.issue(&secret, "0a", "1b").expose().to_owned();
        let (genuine, at) = (text.clone(), at.index(text.len()));
        text.replace_range(at..=at, &other);
        prop_assert_eq!(Token::parse(&text).is_some_and(|token| slot.issued(&secret, &token)), text == genuine);
    }
}

#[test]
fn a_token_needs_both_its_slot_and_the_gateways_secret() {
    let [secret, guess] = ["the gateway's", "a guess"].map(|text| TokenSecret::new(&Secret::new(text)));
    let text = SlotKey::new([1; 32]).issue(&secret, "0a", "1b");
    let token = Token::parse(text.expose()).unwrap();
    assert_eq!((token.root, token.task), ("0a", "1b"));
    assert!(SlotKey::new([1; 32]).issued(&secret, &token));
    assert!(!SlotKey::new([2; 32]).issued(&secret, &token) && !SlotKey::new([1; 32]).issued(&guess, &token));
}

#[test]
fn a_chain_is_no_deeper_than_any_gateway_allows() {
    let chain = |depth| Chain((0..=depth).map(|at| link(at, at.checked_sub(1), None, None).sign(&key("g"))).collect());
    assert!(chain(DEEPEST).verify(&[key("g").public()], time(0)).is_ok());
    let too_deep = ChainError::Excess(DEEPEST + 2, Excess::Depth(DEEPEST));
    assert_eq!(chain(DEEPEST + 1).verify(&[key("g").public()], time(0)).unwrap_err(), too_deep);
}
