//! Where stored items came from, and quarantine.

use http::{HeaderMap, StatusCode};
use hyper::body::Incoming;
use jiff::Timestamp;
use warden_provenance::memory::{Id, Lineage, Sharing, Shelf, items};

use crate::{
    gateway::Gateway,
    http::{
        read_as,
        response::{Answered, Response, found, problem, unavailable},
    },
    lineage::{Choice, History, Lookup, SourceReport, Step},
    store::{Snapshot, StoreError},
};

const LARGEST_REQUEST: usize = 1 << 20;
/// Of the times that an item was stored, the latest.
const MOST_STEPS: usize = 16;

pub async fn sources(gateway: &'static Gateway) -> Answered {
    Ok(found(&blocking(|| gateway.store.memory.read(all_sources)).await?))
}

pub async fn look_up(gateway: &'static Gateway, headers: &HeaderMap, body: Incoming) -> Answered {
    let Lookup { server, text } = read_as(headers, body, LARGEST_REQUEST).await?;
    let catalog = gateway.catalog.load_full();
    let named = catalog.servers.get(&server).or_else(|| catalog.own_tools.get(&server));
    let marked = named.and_then(|server| server.settings.memory.as_ref());
    let unmarked =
        || problem(StatusCode::NOT_FOUND, "no server of that name has `memory`, by its config or its profile");
    let is_workspace = marked.ok_or_else(unmarked)?.is_workspace;
    let histories = blocking(move || {
        let salt = gateway.store.memory.salt()?;
        let shelf =
            if is_workspace { Shelf::workspace(salt) } else { Shelf::notes(salt, &server, "", Sharing::Shared) };
        gateway.store.memory.read(|records| {
            let copies = items(&text)
                .flat_map(|line| records.lineages_of(shelf.key(line)).into_iter().map(move |id| (line, id)));
            copies.map(|(line, id)| history(records, line, id)).collect::<Vec<_>>()
        })
    });
    Ok(found(&histories.await?))
}

/// The receipt comes first.
pub async fn quarantine(
    gateway: &'static Gateway,
    is_quarantined: bool,
    headers: &HeaderMap,
    body: Incoming,
) -> Answered {
    let Choice { source } = read_as(headers, body, LARGEST_REQUEST).await?;
    let mut chosen = blocking(|| gateway.store.memory.read(all_sources)).await?;
    chosen.retain(|report| report.is_named_by(&source));
    if chosen.is_empty() {
        let help = "nothing stored came from that source; `warden memory sources` lists them";
        return Err(problem(StatusCode::NOT_FOUND, help).into());
    }
    let ids: Vec<_> = chosen.iter().map(|report| report.id).collect();
    let written = gateway.log.append(Timestamp::now(), |receipt| {
        receipt.string("kind", "quarantine").string("event", if is_quarantined { "quarantined" } else { "released" });
        receipt.string("source", &gateway.catalog.load().secrets.mask_text(&source)).value("ids", &ids);
    });
    gateway
        .log
        .durable(&written.map_err(crate::permit::unreceipted).map_err(unavailable)?)
        .await
        .map_err(unavailable)?;
    blocking(move || gateway.store.memory.set_quarantined(&ids, is_quarantined)).await?;
    chosen.iter_mut().for_each(|report| report.is_quarantined = is_quarantined);
    Ok(found(&chosen))
}

fn all_sources(records: &dyn Snapshot) -> Vec<SourceReport> {
    let mut all: Vec<_> = records.sources().into_iter().filter_map(|id| report(records, id)).collect();
    all.sort_by_cached_key(|report| report.origin.to_string());
    all
}

fn history(records: &dyn Snapshot, text: &str, latest: Id) -> History {
    let lineages = std::iter::successors(records.lineage(latest), |lineage| records.lineage(lineage.earlier?));
    let step = |lineage: Lineage| Step {
        sources: lineage.sources.iter().filter_map(|id| report(records, *id)).collect(),
        lineage,
    };
    History { text: text.trim().to_owned(), steps: lineages.take(MOST_STEPS).map(step).collect() }
}

fn report(records: &dyn Snapshot, id: Id) -> Option<SourceReport> {
    Some(SourceReport { id, origin: records.source(id)?, is_quarantined: records.is_quarantined(id) })
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, Box<Response>> {
    tokio::task::spawn_blocking(work).await.map_err(unavailable)?.map_err(unavailable)
}
