//! Requests of Warden's own.

use std::sync::Arc;

use warden_model::json::{Document, Json};
use warden_wire::{List, Message, Method, Plain, Shape};

use super::{Failure, Link, Turn};

const MOST_PAGES: usize = 1000;

impl Link {
    /// A request of Warden's own, and its result.
    pub async fn ask(self: &Arc<Self>, method: Plain, params: &str) -> Result<Message, Failure> {
        self.ask_during(&self.share().await, method, params).await
    }

    async fn ask_during(self: &Arc<Self>, turn: &Turn, method: Plain, params: &str) -> Result<Message, Failure> {
        let mut exchange =
            self.begin_own(turn, method, &Document::parse(params).map_err(Failure::unreachable)?).await?;
        loop {
            let message = exchange.next().await?;
            match message.shape() {
                Shape::Result => return Ok(message),
                Shape::Error => {
                    let code = message.get("code").and_then(Json::as_i64).unwrap_or_default();
                    return Err(Failure::Declined { method: Method::Plain(method).name(), code });
                }
                Shape::Request | Shape::Notification => self.publish(message),
            }
        }
    }

    /// Every page of a list.
    pub async fn list(self: &Arc<Self>, list: List) -> Result<Vec<Message>, Failure> {
        self.list_during(&self.share().await, list).await
    }

    pub(super) async fn list_during(self: &Arc<Self>, turn: &Turn, list: List) -> Result<Vec<Message>, Failure> {
        let (mut pages, mut params, mut size) = (Vec::new(), "{}".to_owned(), 0);
        while pages.len() < MOST_PAGES && size <= self.upstream.max_message_size {
            let page = self.ask_during(turn, Plain::List(list), &params).await?;
            let cursor = page
                .get("nextCursor")
                .map(Json::raw)
                .filter(|cursor| *cursor != "\"\"")
                .map(|cursor| format!(r#"{{"cursor":{cursor}}}"#));
            size += page.text().len();
            pages.push(page);
            let Some(next) = cursor else { return Ok(pages) };
            params = next;
        }
        Err(Failure::lost("its list is longer than 1000 pages or `max_message_size`"))
    }
}
