//! Who a link is for, and who hears what belongs to no request.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::mpsc;
use warden_wire::Message;

use super::{Failure, Link, waiters::most_ahead_of};
use crate::{
    capacity::{Claim, Loan},
    identity::SignIn,
};

/// Messages that may wait for one listener.
const MOST_UNSOLICITED: usize = 4096;

pub struct Hello {
    /// None for Warden itself.
    pub sign_in: Option<Arc<SignIn>>,
    /// The client capabilities to declare, as JSON.
    pub capabilities: String,
    pub client_info: String,
    /// The link serves one legacy session, which can answer questions at any time.
    pub for_session: bool,
    pub audience: Audience,
}

/// A message that belongs to no request.
#[derive(Clone)]
pub struct Unsolicited {
    pub message: Arc<Message>,
    pub link: Weak<Link>,
}

/// Whoever is listening for such messages.
#[derive(Default)]
pub struct Audience(Mutex<Vec<mpsc::Sender<Unsolicited>>>);

impl Audience {
    pub fn join(&self) -> mpsc::Receiver<Unsolicited> {
        let (sender, receiver) = mpsc::channel(MOST_UNSOLICITED);
        self.listeners().push(sender);
        receiver
    }

    pub fn is_empty(&self) -> bool {
        self.listeners().is_empty()
    }

    /// Says whether anyone got it.
    pub fn send(&self, unsolicited: &Unsolicited) -> bool {
        let most_ahead = most_ahead_of(&unsolicited.message);
        let listeners = self.listeners();
        let with_room = listeners.iter().filter(|listener| MOST_UNSOLICITED - listener.capacity() <= most_ahead);
        with_room.filter(|listener| listener.try_send(unsolicited.clone()).is_ok()).count() > 0
    }

    fn listeners(&self) -> parking_lot::MutexGuard<'_, Vec<mpsc::Sender<Unsolicited>>> {
        let mut listeners = self.0.lock();
        listeners.retain(|listener| !listener.is_closed());
        listeners
    }
}

impl Hello {
    /// Some servers list a tool only to a client that could use it.
    pub const EVERY_CAPABILITY: &str = r#"{"sampling":{"tools":{},"context":{}},"elicitation":{"form":{},"url":{}},"roots":{"listChanged":true},"tasks":{"list":{},"cancel":{},"requests":{"sampling":{"createMessage":{}},"elicitation":{"create":{}}}},"extensions":{"io.modelcontextprotocol/tasks":{}}}"#;

    pub fn new(sign_in: Option<Arc<SignIn>>, capabilities: String) -> Self {
        Self {
            sign_in,
            capabilities,
            client_info: crate::IMPLEMENTATION.into(),
            for_session: false,
            audience: Audience::default(),
        }
    }

    /// Counts descriptors that a link keeps open against its caller's share.
    pub(super) fn claim(&self, descriptors: usize) -> Result<Option<(Claim, Loan)>, Failure> {
        let sign_in = self.sign_in.as_ref().filter(|_| descriptors > 0);
        sign_in.map(|sign_in| sign_in.account.link(descriptors)).transpose().map_err(Failure::unreachable)
    }
}
