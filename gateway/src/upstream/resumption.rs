//! Reads a request's own stream, across the breaks that a legacy server may make in it.

use std::{sync::Arc, time::Duration};

use warden_wire::{Era, Message};

use super::{
    Failure, Link,
    events::Events,
    link::{Transport, number, number_in},
};

pub const SHORTEST_RETRY: Duration = Duration::from_millis(100);
const USUAL_RETRY: Duration = Duration::from_secs(1);

pub async fn next_event(link: &Arc<Link>, id: u64, events: &mut Events) -> Result<Message, Failure> {
    loop {
        let Some(event) = events.next().await? else {
            Box::pin(resume(link, events)).await?;
            continue;
        };
        // What is not a message, or answers something else, is skipped and never passed on raw.
        match link.read(event.data) {
            Ok(Some(message)) if !message.is_response() || message.id().is_none() => return Ok(message),
            Ok(Some(response)) if number(response.id()) == Some(id) => return Ok(response),
            Err(malformed) if number_in(&malformed.id) == Some(id) => return Err(Failure::malformed(&malformed)),
            _ => {}
        }
    }
}

/// A legacy server may close a stream and expect to be asked for the rest. The request is not sent again.
async fn resume(link: &Link, events: &mut Events) -> Result<(), Failure> {
    let (Transport::Streamable(streamable), Era::Legacy, Some(_)) =
        (&link.transport, link.era, &events.decoder.last_id)
    else {
        return Err(ended());
    };
    tokio::time::sleep(events.decoder.retry.unwrap_or(USUAL_RETRY).max(SHORTEST_RETRY)).await;
    *events = streamable.get(Some(std::mem::take(&mut events.decoder))).await.map_err(|_| ended())?;
    Ok(())
}

pub fn ended() -> Failure {
    Failure::lost("its stream ended without an answer")
}
