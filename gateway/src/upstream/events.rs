//! Reading a server's stream of events.

use std::time::Duration;

use bytes::{Buf, Bytes};
use http::Response;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use warden_wire::{
    headers::{EVENT_STREAM, has_media_type},
    sse::{Decoder, Event},
};

use super::{Failure, root_cause};
use crate::detach;

/// A server's stream of events.
pub struct Events {
    body: Incoming,
    unread: Bytes,
    pub decoder: Decoder,
}

impl Events {
    /// `decoder` may be that of a stream which this one resumes.
    pub fn of(response: Response<Incoming>, mut decoder: Decoder) -> Result<Self, Failure> {
        if !response.status().is_success() || !has_media_type(response.headers(), EVENT_STREAM) {
            return Err(Failure::Rejected(response.status()));
        }
        decoder.restart();
        Ok(Self { body: response.into_body(), unread: Bytes::new(), decoder })
    }

    /// None when the stream ends or breaks.
    pub async fn next(&mut self) -> Result<Option<Event>, Failure> {
        loop {
            let mut rest = &self.unread[..];
            let event = self.decoder.next(&mut rest).map_err(Failure::lost)?;
            self.unread.advance(self.unread.len() - rest.len());
            if event.is_some() {
                return Ok(event);
            }
            match self.body.frame().await {
                Some(Ok(frame)) => self.unread = frame.into_data().unwrap_or_default(),
                Some(Err(error)) => {
                    tracing::debug!("a server's stream broke: {}", root_cause(&error));
                    return Ok(None);
                }
                None => return Ok(None),
            }
        }
    }

    /// Reads to the end, so that the connection can be used again.
    pub fn finish(mut self) {
        if !self.body.is_end_stream() {
            let drain = async move { while let Some(Ok(_)) = self.body.frame().await {} };
            detach::spawn(tokio::time::timeout(Duration::from_secs(1), drain));
        }
    }
}
