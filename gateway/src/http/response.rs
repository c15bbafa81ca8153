//! The forms that a response takes.

use std::{
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use http::{
    HeaderValue, StatusCode,
    header::{ALLOW, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER},
};
use http_body_util::{Either, Full};
use hyper::body::{Body, Frame};
use serde::Serialize;
use serde_json::Value;
use warden_wire::{
    RpcError,
    headers::{EVENT_STREAM, JSON},
};

use crate::capacity;

/// A longer text is sent in pieces, as hyper copies each into a buffer that its connection keeps.
pub const LARGEST_PIECE: usize = 64 << 10;

pub type Response = http::Response<Either<Full<Bytes>, Streamed>>;
/// The error is a refusal.
pub type Answered = Result<Response, Box<Response>>;

/// With http-body-util's `StreamBody` in its place, the compiler cannot prove that a connection is `Send`.
pub struct Streamed(BoxStream<'static, Bytes>);

impl Body for Streamed {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0.poll_next_unpin(context).map(|next| next.map(|bytes| Ok(Frame::data(bytes))))
    }
}

pub fn empty(status: StatusCode) -> Response {
    let mut response = Response::new(Either::Left(Full::default()));
    *response.status_mut() = status;
    response
}

pub fn json(status: StatusCode, text: String) -> Response {
    let mut response = empty(status);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
    if text.len() <= LARGEST_PIECE {
        return response.map(|_| Either::Left(Full::from(text)));
    }
    response.headers_mut().insert(CONTENT_LENGTH, text.len().into());
    response.map(|_| in_pieces(stream::iter([Bytes::from(text)])))
}

/// For what holds a credential.
pub fn unstored(status: StatusCode, body: &Value) -> Response {
    let mut response = json(status, body.to_string());
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

pub fn found(value: &impl Serialize) -> Response {
    serde_json::to_string(value)
        .map_or_else(|error| problem(StatusCode::INTERNAL_SERVER_ERROR, error), |text| json(StatusCode::OK, text))
}

/// Every refusal has the shape of a JSON-RPC error, so that MCP clients show its message.
pub fn problem(status: StatusCode, message: impl ToString) -> Response {
    json(status, RpcError::invalid_request(message.to_string()).response("null"))
}

pub fn unavailable(error: impl ToString) -> Box<Response> {
    problem(StatusCode::SERVICE_UNAVAILABLE, error).into()
}

pub fn wrong_method(allowed: &'static str) -> Response {
    let mut response = problem(StatusCode::METHOD_NOT_ALLOWED, format!("use {allowed}"));
    response.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
    response
}

pub fn events(stream: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let mut response = Response::new(in_pieces(stream));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(EVENT_STREAM));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache, no-transform"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

/// Drops `held` once the body has been sent or its client has gone. A body of one piece goes at once.
pub fn keeping(response: Response, held: impl Send + 'static) -> Response {
    response.map(|body| match body {
        Either::Left(whole) => Either::Left(whole),
        Either::Right(Streamed(pieces)) => Either::Right(Streamed(pieces.inspect(move |_| _ = &held).boxed())),
    })
}

fn in_pieces(texts: impl Stream<Item = Bytes> + Send + 'static) -> Either<Full<Bytes>, Streamed> {
    let pieces = texts.flat_map(|mut text| {
        stream::iter(std::iter::from_fn(move || {
            (!text.is_empty()).then(|| text.split_to(LARGEST_PIECE.min(text.len())))
        }))
    });
    Either::Right(Streamed(pieces.boxed()))
}

impl From<capacity::Full> for Box<Response> {
    fn from(full: capacity::Full) -> Self {
        let status = if full.is_callers_own { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::SERVICE_UNAVAILABLE };
        let mut response = problem(status, full.counted());
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        response.into()
    }
}
