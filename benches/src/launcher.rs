//! A client of `/v1`.

use std::net::SocketAddr;

use http_body_util::BodyExt;
use hyper::{Method, Request, StatusCode, client::conn::http1::SendRequest, header};
use serde_json::{Value, json};

use crate::{Result, channel};

/// One connection.
pub struct Launcher {
    socket: SocketAddr,
    sender: SendRequest<String>,
}

pub struct Task {
    pub id: String,
    pub token: String,
}

impl Launcher {
    pub async fn connect(socket: SocketAddr) -> Result<Self> {
        Ok(Self { socket, sender: channel::connect(socket).await? })
    }

    pub async fn open(&mut self, credential: &str, objective: Option<&str>) -> Result<Task> {
        let body = objective.map(|objective| json!({"objective": objective}).to_string()).unwrap_or_default();
        let answer = self.exchange(Request::post("/v1/tasks").body(body)?, credential, StatusCode::CREATED).await?;
        let member = |name: &str| answer[name].as_str().map(str::to_owned).ok_or("the answer holds no task");
        Ok(Task { id: member("id")?, token: member("token")? })
    }

    pub async fn send(&mut self, method: Method, id: &str, credential: &str, expected: StatusCode) -> Result {
        let request = Request::builder().method(method).uri(format!("/v1/tasks/{id}")).body(String::new())?;
        self.exchange(request, credential, expected).await.map(drop)
    }

    pub async fn get(&mut self, path: &str, credential: &str) -> Result<Value> {
        self.exchange(Request::get(path).body(String::new())?, credential, StatusCode::OK).await
    }

    async fn exchange(
        &mut self,
        mut request: Request<String>,
        credential: &str,
        expected: StatusCode,
    ) -> Result<Value> {
        request.headers_mut().extend([
            (header::HOST, self.socket.to_string().try_into()?),
            (header::AUTHORIZATION, format!("Bearer {credential}").try_into()?),
            (header::CONTENT_TYPE, header::HeaderValue::from_static("application/json")),
        ]);
        self.sender.ready().await?;
        let (head, body) = self.sender.send_request(request).await?.into_parts();
        let answer = serde_json::from_slice(&body.collect().await?.to_bytes()).unwrap_or(Value::Null);
        if head.status != expected {
            return Err(format!("expected HTTP {expected}, got {}: {}", head.status, answer["error"]).into());
        }
        Ok(answer)
    }
}
