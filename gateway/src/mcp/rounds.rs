//! Calls that stop for input. However many requests one takes, and in whichever eras, it is counted once.
//!
//! A client never holds a server's `requestState`. It holds a token for it, good for one use by the same task with
//! the same call, so that a round cannot be replayed to get round a limit.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;
use warden_model::{
    Digest, Label,
    json::{Document, Json, ObjectWriter, quoted},
};
use warden_receipts::ReceiptId;
use warden_wire::{Message, Method, RpcError, Shape, bridge, code, envelope};

use super::{
    Answered, Client, Request,
    call::Target,
    hold,
    perceive::Speaker,
    questions::{self, Asker},
    ruling::Ask,
    run::Paused,
    screen::Part,
};
use crate::{
    catalog::Server,
    permit::Permit,
    random,
    upstream::{Exchange, Failure, Link, Slot},
};

const PATIENCE: Duration = Duration::from_secs(30 * 60);

/// For one caller. Past it, the oldest is dropped.
const MOST_WAITING: usize = 256;

/// The key under which a legacy server's question is put to a modern client.
const QUESTION: &str = "question";

/// A caller's calls that are waiting for input, by token.
#[derive(Default)]
pub struct Rounds(Mutex<HashMap<String, Waiting>>);

struct Waiting {
    /// Of the task and the call.
    owner: Digest,
    since: Instant,
    round: Round,
    /// The slot in whose pool it holds a place.
    occupies: Option<Weak<Slot>>,
    _ends_with_its_task: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub(super) struct Round {
    pub continues: Option<ReceiptId>,
    /// The server's own `requestState`, and the client's answers, as JSON.
    pub state: Option<String>,
    pub responses: Option<String>,
    pub paused: Option<Paused>,
    pub held: Option<Box<hold::Waiting>>,
}

/// A call that a legacy server is still running, while it waits for an answer.
pub(super) struct Parked {
    exchange: Exchange,
    question: Message,
    label: Label,
}

pub(super) fn wants_input(response: &Message) -> bool {
    response.shape() == Shape::Result && response.get_str("resultType").as_deref() == Some("input_required")
}

pub(super) fn decline(exchange: &Exchange, question: &Message) {
    exchange.link().tell_later(RpcError::internal("the client did not answer").response(question.raw_id()));
}

/// Checks each question in a modern server's result.
pub(super) fn vet_questions(server: &Server, result: &Message, invited: Option<&str>) -> Result<(), RpcError> {
    let Some(questions) = result.get("inputRequests") else { return Ok(()) };
    let is_clear = |question: Json<'_>| question.key_ambiguity().or_else(|| question.case_twin(&["method"])).is_none();
    questions.members().try_for_each(|(_, question)| {
        let method = question.get("method").and_then(Json::as_str).filter(|_| is_clear(question));
        questions::vet(server, &method.unwrap_or_default(), invited)
            .map_err(|error| RpcError { code: code::REFUSED, ..error })
    })
}

/// A client's `inputResponses`, with any roots narrowed.
pub(super) fn narrowed(server: &Server, responses: Json<'_>) -> String {
    ObjectWriter::build(responses.raw().len(), |narrowed| {
        for (key, response) in responses.entries() {
            narrowed.raw(&key, &server.roots.narrow(response));
        }
    })
}

impl Rounds {
    pub fn sweep(&self) {
        self.0.lock().retain(|_, waiting| waiting.since.elapsed() < PATIENCE);
    }

    /// Drops the call that has held a place in this slot's pool for longest.
    pub(super) fn evict_from(&self, slot: &Arc<Slot>) {
        let mut waiting = self.0.lock();
        let is_there = |waiting: &Waiting| waiting.occupies.as_ref().is_some_and(|it| it.as_ptr() == Arc::as_ptr(slot));
        let oldest = waiting.iter().filter(|(_, waiting)| is_there(waiting)).min_by_key(|(_, waiting)| waiting.since);
        if let Some(token) = oldest.map(|(token, _)| token.clone()) {
            waiting.remove(&token);
        }
    }

    fn take(&self, token: &str, owner: Digest) -> Option<Round> {
        let mut waiting = self.0.lock();
        waiting.get(token).filter(|waiting| waiting.owner == owner)?;
        waiting.remove(token).map(|waiting| waiting.round)
    }
}

impl Parked {
    pub fn new(exchange: Exchange, question: Message, label: Label) -> Box<Self> {
        exchange.set_parked(true);
        Box::new(Self { exchange, question, label })
    }

    pub fn link(&self) -> &Arc<Link> {
        self.exchange.link()
    }

    /// Gives the server the client's answer, and goes on with the call.
    pub async fn resume(self, permit: Permit<'_>) -> Result<Exchange, Failure> {
        self.exchange.set_parked(false);
        let responses =
            permit.into_call().input_responses.and_then(|text| Document::parse(text).ok()).unwrap_or_default();
        let Some(answer) = responses.root().get(QUESTION) else {
            decline(&self.exchange, &self.question);
            return Ok(self.exchange);
        };
        let told = self.exchange.link().tell(envelope::response(self.question.raw_id(), "result", answer.raw())).await;
        told.map(|()| self.exchange).map_err(|failure| Failure::Lost(failure.to_string()))
    }
}

impl Request {
    /// The round that a modern request is: a call's first, or the one that its `requestState` stands for.
    pub(super) fn opening_round(&self, ask: Ask<'_>, target: &Target<'_>) -> Result<Round, RpcError> {
        let responses = self.message.get("inputResponses");
        if responses.is_some_and(|responses| !responses.is_object()) {
            return Err(RpcError::invalid_params("`params.inputResponses` must be an object"));
        }
        let round = match self.message.get("requestState") {
            None => Round::default(),
            Some(token) => token
                .as_str()
                .and_then(|token| self.client.caller.principal.rounds.take(&token, self.owner(ask, target)))
                .ok_or_else(|| {
                    RpcError::invalid_params(
                        "this `requestState` is not for this call, has been used, or has expired; start the call again",
                    )
                })?,
        };
        Ok(Round { responses: responses.map(|responses| narrowed(target.server, responses)), ..round })
    }

    /// Modern server, modern client.
    pub(super) async fn pass_round(
        &self,
        ask: Ask<'_>,
        target: &Target<'_>,
        round: Round,
        result: &Message,
    ) -> Answered {
        let token = self.keep(ask, target, round);
        self.relay(Method::Governed(ask.method), target.speaker(), result, &[("requestState", Some(&token))]).await
    }

    /// Legacy server, modern client.
    pub(super) async fn ask_by_round(
        &self,
        ask: Ask<'_>,
        target: &Target<'_>,
        receipt: ReceiptId,
        parked: Parked,
    ) -> Answered {
        let result = ObjectWriter::build(parked.question.text().len(), |result| {
            let mut requests = result.string("resultType", "input_required").object("inputRequests");
            requests
                .object(QUESTION)
                .string("method", &parked.question.method())
                .raw("params", &bridge::edited(parked.question.body(), &[("_meta", None)]));
        });
        let result = Message::from_server(envelope::response("0", "result", &result)).map_err(RpcError::internal)?;
        let label = parked.label;
        let round =
            Round { continues: Some(receipt), paused: Some(Paused::Question(Box::new(parked))), ..Round::default() };
        let token = self.keep(ask, target, round);
        self.relay(
            Method::Governed(ask.method),
            Speaker { label, ..target.speaker() },
            &result,
            &[("requestState", Some(&token))],
        )
        .await
    }

    /// Modern server, legacy client: Warden asks each question, and makes the next request itself.
    pub(super) async fn run_round(
        &self,
        target: &Target<'_>,
        round: Round,
        result: &Message,
    ) -> Result<Round, RpcError> {
        vet_questions(target.server, result, Some(&self.capabilities_for(target.server)))?;
        self.client.perceive(target.speaker(), result.body()).await?;
        let questions = result.get("inputRequests").into_iter().flat_map(Json::entries);
        let answers = try_join_all(questions.clone().map(|(_, question)| self.answer_to(question)));
        let answers = self.client.caller.task.closed.run_until_cancelled(tokio::time::timeout(PATIENCE, answers));
        let answers = answers
            .await
            .ok_or_else(|| RpcError::new(code::REFUSED, Client::GONE))?
            .map_err(|_| RpcError::internal("the client did not answer the server's question"))??;
        for answer in answers.iter().filter_map(Message::body) {
            self.client.screen(&target.server.name, Part::Answer, answer)?;
        }
        let responses = ObjectWriter::build(256, |responses| {
            for ((key, _), answer) in questions.zip(&answers) {
                answer.body().map(|answer| responses.raw(&key, &target.server.roots.narrow(answer)));
            }
        });
        Ok(Round { responses: Some(responses).filter(|_| !answers.is_empty()), ..round })
    }

    async fn answer_to(&self, question: Json<'_>) -> Result<Message, RpcError> {
        let session = self.client.session.as_ref().ok_or_else(RpcError::method_not_found)?;
        let (method, (sender, answer)) =
            (question.get("method").and_then(Json::as_str).unwrap_or_default(), oneshot::channel());
        let named = question.get("params").and_then(with_elicitation_id);
        let params = named.as_ref().map(Document::root).or(question.get("params"));
        session.asked.ask(&self.outlet, &method, params, Asker::Round(sender));
        answer
            .await
            .ok()
            .filter(|answer| answer.shape() == Shape::Result)
            .ok_or_else(|| RpcError::internal(format!("the client declined the server's `{method}`")))
    }

    /// Gives the token, as JSON.
    fn keep(&self, ask: Ask<'_>, target: &Target<'_>, round: Round) -> String {
        let (caller, token, owner) = (&self.client.caller, random::id(), self.owner(ask, target));
        let holds_a_place = matches!(round.paused, Some(Paused::Question(_) | Paused::Isolated(_)));
        let occupies = holds_a_place.then(|| Arc::downgrade(&self.slot(target.server)));
        let (closed, principal, key) = (caller.task.closed.clone(), Arc::downgrade(&caller.principal), token.clone());
        let mut waiting = caller.principal.rounds.0.lock();
        if waiting.len() == MOST_WAITING
            && let Some(oldest) = waiting.values().map(|waiting| waiting.since).min()
        {
            waiting.retain(|_, waiting| waiting.since > oldest);
        }
        let _ends_with_its_task = AbortOnDropHandle::new(tokio::spawn(async move {
            closed.cancelled().await;
            principal.upgrade().inspect(|principal| drop(principal.rounds.take(&key, owner)));
        }));
        waiting.insert(token.clone(), Waiting { owner, since: Instant::now(), round, occupies, _ends_with_its_task });
        quoted(&token)
    }

    fn owner(&self, ask: Ask<'_>, target: &Target<'_>) -> Digest {
        Digest::of(format!(
            "{} {} {}",
            self.client.caller.task.record.id,
            ask.arguments.digest(),
            target.tool.action.name
        ))
    }
}

/// Only the legacy era has an id for each request to open a URL, and it requires one.
fn with_elicitation_id(params: Json<'_>) -> Option<Document> {
    params.get("mode")?.as_str().filter(|mode| mode == "url" && params.get("elicitationId").is_none())?;
    Document::parse(bridge::edited(Some(params), &[("elicitationId", Some(&quoted(&random::id())))])).ok()
}

pub(super) fn next_round(receipt: ReceiptId, result: &Message, paused: Option<Paused>) -> Round {
    Round {
        held: None,
        continues: Some(receipt),
        state: result.get("requestState").map(|state| state.raw().to_owned()),
        responses: None,
        paused,
    }
}
