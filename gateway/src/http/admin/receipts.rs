//! Searching the log from its end. A request reads a bounded stretch of the files.

use std::{io, ops::ControlFlow, path::Path};

use http::StatusCode;
use serde::Serialize;
use tokio::sync::Semaphore;
use warden_receipts::Mark;

use crate::{
    gateway::Gateway,
    http::response::{Answered, found, problem, unavailable},
    receipts::{Filter, Search},
    state_dir::StateDir,
};

/// In bytes of the log, for one request.
const MOST_READ: usize = 4 << 20;
const MOST_FOUND: usize = 200;

/// However many consoles are open, their searches take one core at most.
static SEARCHES: Semaphore = Semaphore::const_new(1);

#[derive(Default)]
struct Query {
    after: Option<Mark>,
    before: Option<Mark>,
    limit: Option<usize>,
    filter: Filter,
}

/// Each receipt is its line as a string, so that it still verifies and no parser rounds a number.
#[derive(Serialize)]
struct Page {
    receipts: Vec<String>,
    /// Of those receipts, and of decisions that lie further back than this page.
    outcomes: Vec<String>,
    newest: String,
    older: Option<String>,
}

pub async fn search(gateway: &Gateway, query: Option<&str>) -> Answered {
    let query = Query::parse(query.unwrap_or_default()).map_err(|error| problem(StatusCode::BAD_REQUEST, error))?;
    let folder = StateDir::new(&gateway.catalog.load().config.state_dir).receipts();
    let turn = SEARCHES.acquire().await;
    let searching = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        query.run(&folder).map(|page| found(&page))
    });
    let searched = searching.await.unwrap_or_else(|error| Err(error.into()));
    searched.map_err(|error| unavailable(format!("cannot read the log: {error}")))
}

impl Query {
    fn parse(text: &str) -> Result<Self, String> {
        let mut query = Self::default();
        for (name, value) in url::form_urlencoded::parse(text.as_bytes()) {
            let mark = || value.parse::<Mark>().map(Some).map_err(|error| format!("`{name}`: {error}"));
            match &*name {
                "after" => query.after = mark()?,
                "before" => query.before = mark()?,
                "limit" => {
                    let limit = value.parse().ok().filter(|limit| (1..=MOST_FOUND).contains(limit));
                    query.limit = Some(limit.ok_or_else(|| format!("`limit` is from 1 to {MOST_FOUND}"))?);
                }
                name => {
                    if !query.filter.set(name, &value)? {
                        let names = "after, before, limit, agent, server, task, verdict, kind, text, since or until";
                        return Err(format!("search by {names}"));
                    }
                }
            }
        }
        Ok(query)
    }

    /// A damaged line is for `warden receipts verify` to report.
    fn run(&self, folder: &Path) -> io::Result<Page> {
        let (mut receipts, mut outcomes, mut search) = (Vec::new(), Vec::new(), Search::new(&self.filter));
        let between = self.after.unwrap_or_default()..self.before.unwrap_or(Mark::END);
        let stretch = search.run(folder, between, MOST_READ, |_, line, outcome| {
            receipts.push(line.to_owned());
            outcomes.extend(outcome);
            let is_enough = receipts.len() >= self.limit.unwrap_or(MOST_FOUND);
            if is_enough { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        outcomes.extend(search.unclaimed.into_values());
        let (newest, older) = (stretch.newest.to_string(), stretch.older.map(|mark| mark.to_string()));
        Ok(Page { receipts, outcomes, newest, older })
    }
}
