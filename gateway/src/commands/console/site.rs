//! The console's HTTP interface, which answers only its own page.

use std::{sync::Arc, time::Instant};

use http::{
    HeaderName, HeaderValue, Method, Request, StatusCode,
    header::{HOST, ORIGIN},
    request::Parts,
};
use hyper::body::Incoming;
use serde::Deserialize;
use serde_json::json;

use super::{assets, desk::Desk, pairing::Pairing};
use crate::{
    caller::bearer_token,
    http::{
        read_as,
        response::{Answered, Response, empty, found, json, problem},
    },
};

const LARGEST_BODY: usize = 16 << 10;

/// With Trusted Types and no policy, no string can become markup or script, whatever the page's own code does.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", CONTENT_POLICY),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("cache-control", "no-store"),
];

pub struct Site {
    /// The address and port that it listens on.
    pub host: String,
    pub pairing: Pairing,
    pub desk: Desk,
}

#[derive(Deserialize)]
struct Code {
    code: String,
}

impl Site {
    pub async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Response {
        let (head, body) = request.into_parts();
        let mut response = self.route(&head, body).await.unwrap_or_else(|refusal| *refusal);
        let headers = HEADERS.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
        response.headers_mut().extend(headers);
        response
    }

    async fn route(&self, head: &Parts, body: Incoming) -> Answered {
        if !self.is_own(head) {
            return Ok(problem(StatusCode::FORBIDDEN, format!("only the page at http://{}/ may ask", self.host)));
        }
        let missing = || problem(StatusCode::NOT_FOUND, "nothing is here");
        let (desk, headers) = (&self.desk, &head.headers);
        let Some(path) = head.uri.path().strip_prefix("/api/") else {
            return Ok(assets::serve(head.uri.path()).unwrap_or_else(missing));
        };
        let done = |()| empty(StatusCode::NO_CONTENT);
        let answered = match (head.method.as_str(), &path.split('/').collect::<Vec<_>>()[..]) {
            ("POST", ["session"]) => Ok(self.pair(&read_as(headers, body, LARGEST_BODY).await?)),
            _ if !bearer_token(headers).is_some_and(|token| self.pairing.admits(token)) => {
                Ok(problem(StatusCode::UNAUTHORIZED, "this page needs a code from the console's terminal"))
            }
            ("POST", ["handover"]) => {
                self.pairing.hand_over(&read_as::<Code>(headers, body, LARGEST_BODY).await?.code);
                Ok(empty(StatusCode::NO_CONTENT))
            }
            ("GET", ["overview" | "receipts" | "servers" | "agents"]) => {
                self.relay(&format!("{path}?{}", head.uri.query().unwrap_or_default())).await
            }
            ("GET", ["objectives", task]) if task.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
                self.relay(path).await
            }
            ("GET", ["holds", id]) => desk.hold(id).await.map(|hold| found(&hold)),
            ("GET", ["grants"]) => desk.grants().await.map(|grants| found(&grants)),
            ("POST", ["holds", id, "answer"]) => {
                desk.answer(id, read_as(headers, body, LARGEST_BODY).await?).await.map(done)
            }
            ("POST", ["holds", id, "grant"]) => {
                desk.grant(id, read_as(headers, body, LARGEST_BODY).await?).await.map(done)
            }
            ("DELETE", ["grants", id]) => desk.revoke(id).await.map(done),
            _ => Ok(missing()),
        };
        answered.map_err(|refusal| problem(StatusCode::CONFLICT, refusal).into())
    }

    /// A page on a name that was rebound to this machine sends that name, and any other page sends its origin.
    fn is_own(&self, Parts { method, headers, .. }: &Parts) -> bool {
        let is_own_origin = |origin: &HeaderValue| *origin == format!("http://{}", self.host);
        headers.get(HOST).is_some_and(|host| *host == self.host)
            && headers.get(ORIGIN).map_or(method == Method::GET, is_own_origin)
    }

    fn pair(&self, Code { code }: &Code) -> Response {
        let Some(token) = self.pairing.redeem(code, Instant::now()) else {
            let reason = "that code is wrong, used or too old; press Enter in the terminal for another";
            return problem(StatusCode::UNAUTHORIZED, reason);
        };
        println!("A page has opened the console. If it is not yours, press Ctrl-C.");
        let reviewer = self.desk.reviewer.as_ref().map(|reviewer| reviewer.name());
        found(&json!({"token": token.expose(), "reviewer": reviewer, "gateway": self.desk.admin.origin()}))
    }

    async fn relay(&self, route: &str) -> miette::Result<Response> {
        let answer = self.desk.admin.send(Method::GET, &format!("/v1/{route}"), None).await?;
        Ok(json(StatusCode::OK, String::from_utf8_lossy(&answer).into_owned()))
    }
}
