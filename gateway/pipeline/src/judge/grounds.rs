//! What a reviewer is shown of a decision, and whether that still describes it.

use warden_model::Digest;
use warden_provenance::Dossier;
use warden_registry::{Arguments, Concern, Grounds, Passage};

use crate::{Call, Decision, classification::Factor, decision::word};

/// Of each kind: hosts, paths read and paths written.
const MOST_PLACES: usize = 256;
/// Of each kind, if there are too many to show.
const SAMPLE: usize = 8;
const LONGEST_TEXT: usize = 4096;

/// A call, and what is held against it.
pub struct Charged {
    pub arguments: Arguments,
    pub grounds: Grounds,
    /// The arguments hold a secret or private data.
    pub is_sensitive: bool,
}

impl Charged {
    pub fn new(
        call: &Call<'_>,
        decision: &Decision<'_>,
        dossier: &Dossier,
        objective: Option<&str>,
        policy: Digest,
    ) -> Self {
        let (assessment, footprint) = (&decision.assessment, &decision.assessment.footprint);
        let texts = |paths: &[std::path::PathBuf]| paths.iter().map(|path| path.display().to_string()).collect();
        let places: [Vec<String>; 3] = [texts(&footprint.reads), texts(&footprint.writes), footprint.hosts.clone()];
        let lengths = || places.iter().flatten().map(String::len);
        let is_whole = places.iter().all(|places| places.len() <= MOST_PLACES)
            && lengths().all(|length| length <= LONGEST_TEXT)
            && lengths().sum::<usize>() <= Arguments::LONGEST;
        let kept = if is_whole { MOST_PLACES } else { SAMPLE };
        let [reads, writes, hosts] = places.map(|places| places.iter().take(kept).map(|text| cut(text)).collect());
        let findings = decision.findings.iter().filter(|finding| finding.enforced && finding.verdict.waits());
        let asker = decision.attribution.as_ref().and_then(|attribution| attribution.asker.as_ref());
        let leaves_unseen = assessment.factors.contains(&Factor::Leaves) && footprint.hosts.is_empty();
        // A server may ignore an argument that its schema lacks, and any place that is named there.
        let declared = call.action.definition.input_schema().get("properties");
        let is_declared = call.arguments.entries().all(|(key, _)| declared.is_some_and(|it| it.get(&key).is_some()));
        let grounds = Grounds {
            verdict: decision.verdict(),
            risk: assessment.risk,
            objective: objective.map(cut),
            findings: findings
                .map(|finding| Concern {
                    cause: finding.cause.name(),
                    reason: finding.reason.clone(),
                    rule: finding.rule.clone(),
                })
                .collect(),
            factors: assessment.factors.iter().map(word).collect(),
            reads,
            writes,
            hosts,
            leaks: assessment
                .leaks
                .iter()
                .map(|leak| format!("{} from {}", leak.kind.describe(), leak.server))
                .collect(),
            reaches_further: decision.acts_beyond_footprint || leaves_unseen || !is_declared || !is_whole,
            passage: asker.and_then(|asker| {
                let source = asker.source.as_ref()?;
                Some(Passage { text: cut(&asker.passage), source: source.describe(), integrity: source.integrity })
            }),
            policy,
        };
        Self {
            arguments: if is_whole {
                Arguments::of(call.arguments)
            } else {
                Arguments::cut(&call.arguments.canonical())
            },
            grounds,
            is_sensitive: decision.has_sensitive_data.unwrap_or_else(|| !dossier.leaks(call.arguments).is_empty()),
        }
    }
}

/// Whether someone who was shown `shown` has seen all that is in `now`.
pub(super) fn covers(shown: &Grounds, now: &Grounds) -> bool {
    fn within<T: PartialEq>(part: &[T], whole: &[T]) -> bool {
        part.iter().all(|item| whole.contains(item))
    }
    now.policy == shown.policy
        && now.risk <= shown.risk
        && within(&now.findings, &shown.findings)
        && within(&now.factors, &shown.factors)
        && within(&now.leaks, &shown.leaks)
        && (&now.reads, &now.writes, &now.hosts) == (&shown.reads, &shown.writes, &shown.hosts)
}

fn cut(text: &str) -> String {
    let end = text.floor_char_boundary(LONGEST_TEXT);
    format!("{}{}", &text[..end], if end < text.len() { "…" } else { "" })
}
