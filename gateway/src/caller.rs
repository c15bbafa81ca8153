//! Who a request is from.

use std::{borrow::Cow, sync::Arc, time::Duration};

use http::{HeaderMap, header::AUTHORIZATION};
use jiff::Timestamp;
use warden_model::{Digest, Secret, Stages};
use warden_oauth::{Destination, Rejection};
use warden_pipeline::Authority;
use warden_provenance::Dossier;

use crate::{
    capacity::Account,
    cards,
    catalog::{Agent, Catalog, KeyKind},
    gateway::Gateway,
    identity::{Identity, SignIn, User},
    idle::LastUse,
    mcp::{Rounds, Routes, Sessions},
    store::{StoreError, Task},
    upstream::{Failure, Slots},
};

/// What a bearer token turned out to be.
pub enum Bearer {
    /// It can open and close tasks, and nothing else.
    Launcher(Arc<Agent>),
    /// It can report prompts, and nothing else.
    Hook(Arc<Agent>),
    Agent(Caller),
}

#[derive(Clone)]
pub struct Caller {
    pub agent: Arc<Agent>,
    pub principal: Arc<Principal>,
    pub task: Arc<Task>,
    pub credential: Credential,
}

#[derive(Clone, Copy)]
pub enum Credential {
    ApiKey(Digest),
    TaskToken,
    Jwt { expires: Timestamp },
}

/// What the gateway holds for one identity, across its tasks.
pub struct Principal {
    pub sign_in: Arc<SignIn>,
    /// For its requests that have no session.
    pub slots: Slots,
    pub sessions: Sessions,
    pub rounds: Rounds,
    pub routes: Routes,
    last_use: LastUse,
}

/// The error is None when there was no token at all. An agent's task may be out of date until [`Caller::catch_up`].
pub async fn authenticate(
    gateway: &Gateway,
    catalog: &Catalog,
    headers: &HeaderMap,
    at: Destination<'_>,
) -> Result<Bearer, Option<Rejection>> {
    recognise(gateway, catalog, bearer_token(headers).ok_or(None)?, at).await.map_err(Some)
}

/// For a token that a report names.
pub async fn identify(gateway: &Gateway, catalog: &Catalog, token: &str) -> Result<Bearer, Rejection> {
    let mut bearer = recognise(gateway, catalog, token, Destination::Report).await?;
    if let Bearer::Agent(caller) = &mut bearer {
        caller.catch_up(gateway).await?;
    }
    Ok(bearer)
}

fn invalid() -> Rejection {
    Rejection::Invalid("the key or token is not known, or its task has closed or expired".into())
}

fn unavailable(error: StoreError) -> Rejection {
    Rejection::Unavailable(error.to_string())
}

async fn task_of_token(gateway: &Gateway, token: &str) -> Result<Option<Arc<Task>>, Rejection> {
    match gateway.store.task_of_token(token) {
        None if gateway.store.is_shared() => Box::pin(gateway.store.find_by_token(token)).await.map_err(unavailable),
        known => Ok(known),
    }
}

async fn recognise(
    gateway: &Gateway,
    catalog: &Catalog,
    token: &str,
    at: Destination<'_>,
) -> Result<Bearer, Rejection> {
    let digest = Digest::of(token);
    let agent_named = |name: &str| catalog.agents.get(name).cloned().ok_or_else(invalid);
    let (agent, task, credential) = match catalog.keys.get(&digest) {
        Some((agent, KeyKind::Launcher)) => return Ok(Bearer::Launcher(agent.clone())),
        Some((agent, KeyKind::Hook)) => return Ok(Bearer::Hook(agent.clone())),
        Some((agent, KeyKind::Api)) => {
            let task = gateway.store.implicit_task(&agent.identity).await.map_err(unavailable)?;
            (agent.clone(), task, Credential::ApiKey(digest))
        }
        None => match task_of_token(gateway, token).await? {
            Some(task) => (agent_named(&task.family.identity.agent)?, task, Credential::TaskToken),
            None if catalog.config.jwt.is_empty() || !token.contains('.') => return Err(invalid()),
            None => {
                let verified = Box::pin(catalog.verifier.verify(token, at, Timestamp::now())).await?;
                let agent = agent_named(&verified.agent)?;
                let user = User { issuer: verified.issuer.clone(), name: verified.user.clone() };
                let identity = Identity { agent: agent.identity.agent.clone(), user: Some(Arc::new(user)) };
                let full = || Rejection::Unavailable("the gateway has 200,000 users whose tasks are open".into());
                (
                    agent,
                    gateway.store.users_task(&identity).await.map_err(unavailable)?.ok_or_else(full)?,
                    Credential::Jwt { expires: verified.expires },
                )
            }
        },
    };
    cards::check(catalog, &task)?;
    let principal = gateway.principal(&task.family.identity);
    if let Credential::Jwt { .. } = credential {
        *principal.sign_in.jwt.lock() = Some(Secret::new(token));
    }
    principal.last_use.touch();
    task.family.last_use.touch();
    Ok(Bearer::Agent(Caller { agent, principal, task, credential }))
}

impl Bearer {
    /// Launchers and hooks have their own, so that an agent which has taken its share can still be stopped.
    pub fn account(&self) -> &Arc<Account> {
        match self {
            Self::Launcher(agent) => &agent.launchers_account,
            Self::Hook(agent) => &agent.hooks_account,
            Self::Agent(caller) => caller.account(),
        }
    }
}

impl Caller {
    /// Brings what other replicas have done to its task. It comes after the request's last byte, as the agent could
    /// otherwise write the rest from what it has read elsewhere in the meantime.
    pub async fn catch_up(&mut self, gateway: &Gateway) -> Result<(), Rejection> {
        if gateway.store.is_shared() {
            let current = Box::pin(gateway.store.current(self.task.clone())).await;
            self.task = current.map_err(unavailable)?.ok_or_else(invalid)?;
        }
        Ok(())
    }

    pub fn account(&self) -> &Arc<Account> {
        &self.principal.sign_in.account
    }

    pub fn identity(&self) -> &Identity {
        &self.task.family.identity
    }

    pub fn authority(&self, stages: Stages) -> Authority<'_> {
        let Identity { agent, user } = self.identity();
        Authority {
            agent,
            user: user.as_deref().map(|user| warden_pipeline::User { issuer: &user.issuer, name: &user.name }),
            root_task: &self.task.family.id,
            grant: &self.agent.settings.tools,
            cards: self.task.record.cards.as_ref().map_or(&[], |chain| &chain.cards),
            task_scope: self.task.record.scope.as_deref(),
            stages,
        }
    }

    /// The launcher's, or else the operator's. The agent never states its own.
    pub fn objective(&self) -> Option<&str> {
        self.task.family.objective.as_deref().or(self.agent.settings.purpose.as_deref())
    }

    /// The launcher's, or else the latest prompt that a hook reported, or else the operator's.
    pub fn latest_objective(&self, dossier: &Dossier) -> Option<Cow<'_, str>> {
        let prompt = dossier.latest_prompt().filter(|_| self.task.family.objective.is_none());
        prompt.map(|prompt| prompt.to_owned().into()).or(self.objective().map(Into::into))
    }

    /// Resolves when a stream that this caller holds open has to end.
    pub async fn lapses(&self, gateway: &Gateway) {
        let expiry = async {
            let Credential::Jwt { expires } = self.credential else { return std::future::pending().await };
            tokio::time::sleep(Timestamp::now().duration_until(expires).try_into().unwrap_or_default()).await;
        };
        let mut changes = gateway.changes.subscribe();
        tokio::select! {
            () = expiry => {}
            () = self.task.closed.cancelled() => {}
            () = gateway.stopping.cancelled() => {}
            _ = changes.wait_for(|()| self.renewed(&gateway.catalog.load()).is_none()) => {}
        }
    }

    /// Waits for a server, unless the task ends first. Only a task with a token is watched, which spares other calls a lock.
    pub async fn while_open<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let ending = async {
            if self.task.is_implicit() { std::future::pending().await } else { self.task.closed.cancelled().await }
        };
        tokio::select! {
            biased;
            () = ending => Err(Failure::Lost("its task ended first".into())),
            output = work => output,
        }
    }

    /// The same caller under a later catalog, if its credential still stands there.
    pub fn renewed(&self, catalog: &Catalog) -> Option<Self> {
        let agent = catalog.agents.get(&*self.identity().agent)?;
        let stands = match self.credential {
            Credential::ApiKey(digest) => catalog
                .keys
                .get(&digest)
                .is_some_and(|(holder, kind)| Arc::ptr_eq(holder, agent) && *kind == KeyKind::Api),
            Credential::TaskToken => cards::check(catalog, &self.task).is_ok(),
            Credential::Jwt { .. } => {
                let issuer = self.identity().user.as_ref().map(|user| &user.issuer);
                catalog.config.jwt.iter().any(|trusted| Some(&trusted.issuer) == issuer)
            }
        };
        (stands && !self.task.closed.is_cancelled()).then(|| Self { agent: agent.clone(), ..self.clone() })
    }
}

impl Principal {
    pub fn new(identity: &Identity) -> Self {
        Self {
            sign_in: Arc::new(SignIn {
                identity: identity.clone(),
                jwt: Default::default(),
                account: Arc::default(),
                wallet: None,
            }),
            slots: Slots::default(),
            sessions: Sessions::default(),
            rounds: Rounds::default(),
            routes: Routes::default(),
            last_use: LastUse::default(),
        }
    }

    /// Ends what has been idle for `idle`, and says whether the caller itself is still about.
    pub fn sweep(&self, idle: Duration) -> bool {
        self.rounds.sweep();
        self.sessions.sweep(idle) || self.last_use.idle() <= idle
    }
}

pub fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let mut values = headers.get_all(AUTHORIZATION).iter();
    let (scheme, token) = values.next().filter(|_| values.next().is_none())?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
