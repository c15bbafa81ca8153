//! Which receipts a person asked for, on the command line or in the console.

use jiff::Timestamp;
use memchr::memmem::Finder;
use warden_model::{Verdict, json::quoted};
use warden_receipts::time_in;

use super::Receipt;

#[derive(clap::Args, Clone, Default)]
pub struct Filter {
    /// Only this agent's
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only this server's
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
    /// Only this task's and, for a root task, those of the tasks below it
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// Only these verdicts, such as DENY,SUSPEND
    #[arg(long, value_delimiter = ',', value_parser = verdict)]
    verdict: Vec<Verdict>,
    /// Only these kinds, such as decision,anomaly
    #[arg(long, value_delimiter = ',')]
    kind: Vec<String>,
    /// Only those with this text in an id, a name, the arguments or a reason, in any case
    #[arg(long, allow_hyphen_values = true)]
    text: Option<String>,
    /// From this time on: an age such as 2h, a date in UTC, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = moment)]
    pub since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Timestamp>,
}

/// A filter that is ready for many lines.
pub(super) struct Sieve {
    filter: Filter,
    /// A line that matches holds one from each list.
    needles: Vec<Vec<Finder<'static>>>,
    /// The text, if it is spelt in a line as it was typed, but for its case.
    plain_text: Option<Finder<'static>>,
    lowered: Vec<u8>,
}

impl Filter {
    /// False if there is no criterion by that name.
    pub fn set(&mut self, name: &str, value: &str) -> Result<bool, String> {
        match name {
            "agent" => self.agent = Some(value.into()),
            "server" => self.server = Some(value.into()),
            "task" => self.task = Some(value.into()),
            "verdict" => self.verdict = value.split(',').map(verdict).collect::<Result<_, _>>()?,
            "kind" => self.kind = value.split(',').map(str::to_owned).collect(),
            "text" => self.text = Some(value.into()),
            "since" => self.since = Some(moment(value)?),
            "until" => self.until = Some(moment(value)?),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Whether a decision's outcome comes with it.
    pub fn joins_outcomes(&self) -> bool {
        self.kind.is_empty()
    }
}

impl Sieve {
    pub fn new(filter: &Filter) -> Self {
        let filter = Filter { text: filter.text.as_deref().map(str::to_lowercase), ..filter.clone() };
        // Without its closing quote, as a server's name may only start an action's.
        let needle = |value: &str| Finder::new(quoted(value).strip_suffix('"').unwrap_or_default()).into_owned();
        let names = [&filter.task, &filter.agent, &filter.server].into_iter().flatten();
        let mut needles: Vec<Vec<_>> = names.map(|name| vec![needle(name)]).collect();
        needles.push(filter.verdict.iter().map(|verdict| needle(verdict.as_str())).collect());
        needles.push(filter.kind.iter().map(|kind| needle(kind)).collect());
        needles.retain(|list| !list.is_empty());
        let plain = filter.text.as_ref().filter(|text| text.is_ascii() && quoted(text).len() == text.len() + 2);
        let plain_text = plain.map(|text| Finder::new(text.as_str()).into_owned());
        Self { filter, needles, plain_text, lowered: Vec::new() }
    }

    pub fn joins_outcomes(&self) -> bool {
        self.filter.joins_outcomes()
    }

    /// Turns most lines away without parsing them. [`Self::matches`] has the last word on the rest.
    pub fn admits(&mut self, line: &[u8], outcome: Option<&str>) -> bool {
        let Filter { since, until, .. } = self.filter;
        let is_in_span = |time| since.is_none_or(|since| since <= time) && until.is_none_or(|until| time < until);
        (since.or(until).is_none() || time_in(line).is_none_or(is_in_span))
            && self.needles.iter().all(|list| list.iter().any(|needle| needle.find(line).is_some()))
            && self.plain_text.as_ref().is_none_or(|text| {
                self.lowered.clear();
                self.lowered.extend_from_slice(line);
                self.lowered.extend_from_slice(outcome.unwrap_or_default().as_bytes());
                self.lowered.make_ascii_lowercase();
                text.find(&self.lowered).is_some()
            })
    }

    /// The text may be in a decision's `outcome`, which has its violations.
    pub fn matches(&self, receipt: &Receipt<'_>, outcome: Option<&str>) -> bool {
        let Filter { agent, server, task, verdict, kind, text, .. } = &self.filter;
        let is_in_outcome = |text| outcome.and_then(Receipt::parse).is_some_and(|outcome| outcome.mentions(text));
        agent.as_ref().is_none_or(|agent| receipt.agent.text() == *agent)
            && server.as_ref().is_none_or(|server| receipt.server() == *server)
            && task.as_ref().is_none_or(|task| receipt.task.text() == *task || receipt.root_task.text() == *task)
            && (verdict.is_empty() || verdict.iter().any(|verdict| receipt.verdict.text() == verdict.as_str()))
            && (kind.is_empty() || kind.iter().any(|kind| receipt.kind.text() == *kind))
            && text.as_deref().is_none_or(|text| receipt.mentions(text) || is_in_outcome(text))
    }
}

fn verdict(text: &str) -> Result<Verdict, String> {
    serde_json::from_value(text.to_uppercase().into())
        .map_err(|_| "a verdict is ALLOW, MODIFY, DEFER, STEP_UP, DEFER_EXPIRED, DENY or SUSPEND".into())
}

fn moment(text: &str) -> Result<Timestamp, String> {
    let day = || format!("{text}T00:00:00Z").parse().ok();
    let ago = || Timestamp::now().checked_sub(humantime::parse_duration(text).ok()?).ok();
    let moment = text.parse().ok().or_else(day).or_else(ago);
    moment.ok_or_else(|| "write a time as `2h`, `2027-01-31` or `2027-01-31T09:00:00Z`".into())
}
