//! Reading a request's body.

use std::time::Duration;

use http::{HeaderMap, StatusCode, header::CONTENT_ENCODING};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use serde::de::DeserializeOwned;
use warden_wire::{
    TooLarge,
    headers::{JSON, has_media_type},
};

use super::response::{Response, problem};
use crate::capacity::Claim;

const TIME_FOR_A_SMALL_BODY: Duration = Duration::from_secs(60);

/// Only a request that has a `claim` may be given a large `limit`. The claim covers a length that was declared.
pub async fn read_json(
    headers: &HeaderMap,
    mut body: Incoming,
    limit: usize,
    patience: Duration,
    claim: Option<&mut Claim>,
) -> Result<Vec<u8>, Box<Response>> {
    let too_large = || Box::new(problem(StatusCode::PAYLOAD_TOO_LARGE, TooLarge(limit)));
    let declared = body.size_hint().exact();
    if declared > Some(limit as u64) {
        return Err(too_large());
    }
    let is_encoded = headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity");
    if is_encoded || !(body.is_end_stream() || has_media_type(headers, JSON)) {
        return Err(
            problem(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send the body as application/json, uncompressed").into()
        );
    }
    let mut claim = claim.filter(|_| declared.is_none());
    let mut text = Vec::with_capacity(declared.unwrap_or(0) as usize);
    // Copied as they come, as a list of one-byte chunks would take many times their length.
    let reading = async {
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| Box::new(problem(StatusCode::BAD_REQUEST, "the body was cut short")))?;
            let chunk = frame.into_data().unwrap_or_default();
            if text.len() + chunk.len() > limit {
                return Err(too_large());
            }
            if let Some(claim) = &mut claim {
                claim.grow(chunk.len())?;
            }
            text.extend_from_slice(&chunk);
        }
        Ok(())
    };
    let late = |_| problem(StatusCode::REQUEST_TIMEOUT, format!("the body took more than {patience:?} to arrive"));
    tokio::time::timeout(patience, reading).await.map_err(late)?.map(|()| text)
}

pub async fn read_as<T: DeserializeOwned>(
    headers: &HeaderMap,
    body: Incoming,
    limit: usize,
) -> Result<T, Box<Response>> {
    warden_model::json::deserialize(&read_json(headers, body, limit, TIME_FOR_A_SMALL_BODY, None).await?)
        .map_err(|error| problem(StatusCode::BAD_REQUEST, error).into())
}
