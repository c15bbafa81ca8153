//! Memory: items are labelled before they are stored, and found again before a result is read.

use jiff::Timestamp;
use warden_config::Memory;
use warden_model::{Label, json::Json};
use warden_provenance::memory::{Query, Recall, Sharing, Shelf, Stored, Withheld, Write};
use warden_receipts::ReceiptId;
use warden_wire::{Message, RpcError, Shape, envelope};

use super::{Client, call::Target, perceive::Speaker};
use crate::{
    catalog::Server,
    long_work,
    permit::{self, Modification},
    store::StoreError,
};

/// What memory made of a response.
pub(super) struct Remembered {
    pub recall: Recall,
    /// If anything was withheld.
    pub response: Option<Message>,
}

impl Client {
    /// The call must not be forwarded unless this succeeds.
    pub(super) async fn label_items(
        &self,
        target: &Target<'_>,
        arguments: Json<'_>,
        receipt: ReceiptId,
    ) -> Result<(), String> {
        let (server, action) = (target.server, &target.tool.action.name);
        let Some(memory) = server.settings.memory.as_ref().filter(|memory| is_among(&memory.write, action)) else {
            return Ok(());
        };
        self.check_write_back(arguments)?;
        let shelf = self.shelf(server, memory).map_err(unlabelled)?;
        let write = long_work::run(arguments.raw().len(), || Write::of(shelf, action, arguments));
        let write = write.map_err(|refusal| refusal.to_string())?.among(home_tools(server, memory));
        Box::pin(self.store_labels(write, memory, action, receipt)).await
    }

    /// None if the response cannot hold stored items.
    pub(super) async fn recall(
        &self,
        speaker: Speaker<'_>,
        response: &Message,
        modification: Option<&Modification>,
    ) -> Result<Option<Box<Remembered>>, RpcError> {
        let (Some(memory), Some(result)) = (&speaker.server.settings.memory, response.body()) else { return Ok(None) };
        // Resources, and the results of calls that were put off, may be anything that the server holds.
        let is_recall =
            !speaker.name.starts_with(&format!("{}/", speaker.server.name)) || is_among(&memory.read, speaker.name);
        let is_write = is_among(&memory.write, speaker.name);
        if memory.is_workspace && !is_recall && !is_write {
            return Ok(None);
        }
        let shelf = self.shelf(speaker.server, memory).map_err(withheld)?;
        if let Some((receipt, _)) = speaker.call.filter(|_| is_write && memory.is_workspace) {
            let edited =
                Write::of_diff(shelf, speaker.name, speaker.label, result).among(home_tools(speaker.server, memory));
            self.store_labels(edited, memory, speaker.name, receipt).await.map_err(withheld)?;
        }
        let query = Query {
            shelf,
            label: speaker.label,
            is_recall,
            arguments: speaker.call.map(|(_, arguments)| arguments),
            clearance: modification.and_then(|modification| modification.redaction.clearance),
        };
        let find = || self.gateway.store.memory.read(|records| Recall::of(result, query, records));
        let recall = long_work::run(result.raw().len(), find).map_err(withheld)?;
        let recall =
            recall.map_err(|_| withheld("finding the stored items in it would take too long; ask for less"))?;
        if recall.withheld != Withheld::default() {
            self.record_withholding(speaker, recall.withheld, query.clearance);
        }
        let member = if response.shape() == Shape::Error { "error" } else { "result" };
        let rewritten = recall.rewritten.as_ref().map(|body| envelope::response("0", member, body.root().raw()));
        let response =
            rewritten.map(Message::from_server).transpose().map_err(|_| withheld("what is left is not valid"))?;
        Ok(Some(Box::new(Remembered { recall, response })))
    }

    async fn store_labels(
        &self,
        write: Write,
        memory: &Memory,
        action: &str,
        receipt: ReceiptId,
    ) -> Result<(), String> {
        if write.is_empty() {
            return Ok(());
        }
        let (gateway, identity, family) = (self.gateway, self.caller.identity(), self.caller.task.family.clone());
        let stored = Stored {
            agent: identity.agent.to_string(),
            user: identity.user.as_ref().map(|user| user.name.clone()),
            task: self.caller.task.record.id.clone(),
            action: action.to_owned(),
            receipt: receipt.to_string(),
            time: format!("{:.0}", Timestamp::now()),
        };
        let (objective, tolerance) = (self.caller.objective().map(str::to_owned), memory.tolerance);
        let work = tokio::task::spawn_blocking(move || {
            let seen = family.seen();
            let traced = family.casefile.dossier().trace_write(write, objective.as_deref(), seen, tolerance);
            gateway.store.memory.change(|records| traced.changes(&stored, records))
        });
        work.await.map_err(unlabelled)?.map_err(unlabelled)
    }

    fn shelf(&self, server: &Server, memory: &Memory) -> Result<Shelf, StoreError> {
        let salt = self.gateway.store.memory.salt()?;
        Ok(if memory.is_workspace {
            Shelf::workspace(salt)
        } else {
            let caller = self.caller.identity().key();
            let sharing = match server.settings.transport.graph_file() {
                _ if memory.is_shared => Sharing::Shared,
                Some(_) => Sharing::Apart,
                None => Sharing::Private,
            };
            Shelf::notes(salt, &server.name, &caller, sharing)
        })
    }

    fn record_withholding(&self, speaker: Speaker<'_>, withheld: Withheld, clearance: Option<Label>) {
        permit::note(&self.gateway.log, "withholding", |receipt| {
            self.caller.task.name_in(receipt);
            if let Some((decision, _)) = speaker.call {
                receipt.plain("decision", decision);
            }
            receipt.string("source", speaker.name).value("withheld", &withheld);
            if let Some(clearance) = clearance {
                receipt.value("clearance", &clearance);
            }
        });
    }
}

/// None for a server of files, whose every tool shows those files. An agent's own tools reach the web too.
fn home_tools(server: &Server, memory: &Memory) -> Option<Vec<String>> {
    (!memory.is_workspace || server.settings.transport.is_agent())
        .then(|| [&memory.read[..], &memory.write[..]].concat())
}

/// `action` is such as `notes/store`. A resource's or prompt's has a colon before its slash.
fn is_among(tools: &[String], action: &str) -> bool {
    action
        .split_once('/')
        .is_some_and(|(server, tool)| !server.contains(':') && tools.iter().any(|known| known == tool))
}

fn unlabelled(cause: impl std::fmt::Display) -> String {
    format!("Warden cannot record the labels of what it stores: {cause}")
}

fn withheld(cause: impl std::fmt::Display) -> RpcError {
    RpcError::internal(format!("the server answered, but Warden withholds the answer, as it cannot label it: {cause}"))
}
