//! A request whose call is held: its hearing and its wait.

use jiff::Timestamp;
use tokio::time::Instant;
use warden_model::{
    Digest, Mode, Stage, Verdict,
    json::{Document, Json},
};
use warden_pipeline::{
    Call, Cause, Decision, Finding,
    judge::{Charged, HoldRecord},
};
use warden_receipts::{Secrets, mask};
use warden_registry::{Arguments, Route, Status};
use warden_wire::{Governed, Method};

use super::Request;
use crate::{
    catalog::Server,
    judge::{Heard, Hearing},
    permit::{Case, Refusal},
    store::{Bell, News},
};

pub(super) struct Waiting {
    /// What the request answers if its wait ends first.
    pub refusal: Refusal,
    until: Instant,
    /// As it stood before the call was last judged. None before the first wait.
    news: Option<News>,
}

/// Tells a task's deferred calls, when dropped, that another call has ended.
pub(super) struct RingOnEnd<'a>(pub &'a Bell);

impl Drop for RingOnEnd<'_> {
    fn drop(&mut self) {
        self.0.ring(|news| news.context += 1);
    }
}

impl Request {
    /// The hold that this call already has, if it is open.
    pub(super) fn open_hold(&self, call: &Call<'_>, server: &Server, method: Governed) -> Option<Digest> {
        let (_, digest) = self.identify(call, server, method);
        self.client.gateway.store.docket.lock().hold_of_call(&digest).filter(|record| record.is_open()).map(|_| digest)
    }

    /// Settles a decision that waits, or that may have a hold to end. If the call goes ahead, its limits are spent.
    pub(super) async fn hear(
        &self,
        call: Call<'_>,
        server: &Server,
        case: &mut Case<'_>,
        decision: &mut Decision<'_>,
        waiting: Option<&Waiting>,
    ) -> Result<(), Finding> {
        let (client, task) = (&self.client, &self.client.caller.task);
        task.family.ensure_saved().await.map_err(unavailable)?;
        let charged = decision.verdict().waits().then(|| {
            let dossier = task.family.casefile.dossier();
            let objective = client.caller.latest_objective(&dossier);
            Charged::new(&call, decision, &dossier, objective.as_deref(), client.catalog.policy)
        });
        let charged = charged.map(|charged| Charged {
            is_sensitive: charged.is_sensitive || would_be_masked(call.arguments, &client.catalog.secrets),
            ..charged
        });
        let (route, digest) = self.identify(&call, server, case.method);
        let store = &client.gateway.store;
        if charged.is_none() && waiting.is_none() && store.docket.lock().hold_of_call(&digest).is_none() {
            return Ok(());
        }
        // Limits that only observe cannot keep an approval from being spent, so they are left to be spent apart.
        let is_enforced = client.catalog.config.stages.rules == Mode::Enforce;
        let charges = if is_enforced { std::mem::take(&mut decision.charges) } else { Vec::new() };
        let hearing = Hearing {
            gateway: client.gateway,
            catalog: &client.catalog,
            task,
            route,
            call: digest,
            charged,
            charges: &charges,
            continues: case.continues,
            waited: waiting.and_then(|waiting| waiting.refusal.hold_id()),
        };
        let turn = store.turn_to_spend(task, &charges, true).await.map_err(unavailable)?;
        let (heard, saved) = hearing.hold(case.review.insert(Box::default())).map_err(unavailable)?;
        drop(turn);
        if let Some(saved) = saved {
            saved.await.map_err(unavailable)?;
            if matches!(heard, Heard::Held(_)) {
                store.point_to_desk(&task.family).await.map_err(unavailable)?;
            }
        }
        match heard {
            Heard::Held(finding) => {
                decision.findings.extend(finding);
                store.extend(task, client.catalog.config.hold_ttl).await.map_err(unavailable)?;
            }
            Heard::Released => decision.waive_holds(),
            Heard::Refused(finding) => decision.findings.push(finding),
        }
        Ok(())
    }

    /// Waits for a reason to judge the call again. If none comes, it gives the refusal to answer with.
    pub(super) async fn wait(&self, refusal: Refusal, waiting: &mut Option<Box<Waiting>>) -> Option<Refusal> {
        let (client, gateway) = (&self.client, self.client.gateway);
        let Some(record) = refusal.hold.clone().filter(|_| refusal.verdict.waits()) else { return Some(refusal) };
        if is_too_long(&record) && refusal.verdict == Verdict::StepUp {
            return Some(refusal);
        }
        let _span = crate::telemetry::span("hold");
        let (mut bell, mut changes) = (client.caller.task.family.bell.listen(), gateway.changes.subscribe());
        let until = waiting.as_ref().map_or(Instant::now() + client.catalog.config.hold_wait, |waiting| waiting.until);
        let judged = waiting.as_ref().and_then(|waiting| waiting.news);
        let awaits_context = !refusal.finding.awaits.is_empty();
        let is_news = |now: &News| {
            let is_pending = gateway
                .store
                .docket
                .lock()
                .hold(&record.hold.id)
                .is_some_and(|record| record.hold.status == Status::Pending);
            // Before the first wait nothing was listening, so context may have come unheard.
            !is_pending
                || judged.map_or(awaits_context, |then| then.grants != now.grants || awaits_context && then != *now)
        };
        let grants = bell.borrow().grants;
        let news = async {
            loop {
                // Copied out first, as the bell is rung under the docket's lock.
                let now = *bell.borrow_and_update();
                if is_news(&now) || now.grants != grants || client.is_outdated() {
                    return;
                }
                let _rung = tokio::select! { rung = bell.changed() => rung, rung = changes.changed() => rung };
            }
        };
        let time_left = Timestamp::now().duration_until(record.hold.expires).try_into().unwrap_or_default();
        let is_over = Instant::now() >= until
            || tokio::select! {
                biased;
                () = client.caller.task.closed.cancelled() => false,
                () = client.caller.lapses(gateway) => true,
                () = news => false,
                () = tokio::time::sleep(time_left) => false,
                () = tokio::time::sleep_until(until) => true,
            };
        if is_over {
            return Some(refusal);
        }
        *waiting = Some(Box::new(Waiting { refusal, until, news: client.caller.task.family.bell.news() }));
        None
    }

    fn identify(&self, call: &Call<'_>, server: &Server, method: Governed) -> (Route, Digest) {
        let route = Route {
            agent: call.authority.agent.to_owned(),
            user: call.authority.user.map(|user| user.name.to_owned()),
            task: self.client.caller.task.record.id.clone(),
            server: server.name.clone(),
            manifest: server.manifest.unwrap_or_default(),
            method: Method::Governed(method).name().to_owned(),
            name: if method == Governed::CallTool { call.action.definition.name().into() } else { String::new() },
            folder: self.own.as_ref().and_then(|own| own.folder.clone()),
        };
        let digest = route.digest_with(call.arguments.digest());
        (route, digest)
    }
}

/// What a receipt would not show does not belong in the store either.
fn would_be_masked(arguments: Json<'_>, secrets: &Secrets) -> bool {
    let masked = Document::parse(mask(arguments, secrets, 2 * Arguments::LONGEST).json);
    !masked.is_ok_and(|masked| masked.root().digest() == arguments.digest())
}

pub(super) fn is_too_long(record: &HoldRecord) -> bool {
    matches!(record.hold.call.arguments, Arguments::Cut { .. })
}

pub(super) fn unavailable(cause: impl ToString) -> Finding {
    Finding::new(Stage::Rules, Cause::Unavailable, cause.to_string())
}
