//! Runs the provider in `tests/provider`, whose README lists its clients and controls.

use std::{path::Path, process::Stdio};

use reqwest::{Certificate, Client, RequestBuilder};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt as _, BufReader},
    process::{Child, Command},
};

pub const CLIENT_ID: &str = "warden";
pub const CLIENT_SECRET: &str = "s3cret:+/%";

/// It ends when this is dropped, as that closes its standard input.
pub struct Provider {
    pub url: String,
    client: Client,
    process: Child,
}

impl Provider {
    pub async fn start() -> Self {
        Self::start_with(&[], None).await
    }

    pub async fn start_with(options: &[&str], root: Option<Certificate>) -> Self {
        // Found from the workspace's root, so that other crates' tests can include this file.
        let launcher = (Path::new(env!("CARGO_MANIFEST_DIR")).ancestors())
            .map(|folder| folder.join("gateway/oauth/tests/provider/main.js"))
            .find(|path| path.exists())
            .unwrap();
        let mut process = (Command::new("node").arg(launcher).args(options))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("the test provider needs Node.js");
        let url = BufReader::new(process.stdout.take().unwrap()).lines().next_line().await.unwrap();
        let url = url.expect("the provider did not start: run `npm ci` in gateway/oauth/tests/provider");
        let client = Client::builder().no_proxy().tls_certs_only(root).pool_max_idle_per_host(0).build().unwrap();
        Self { url, client, process }
    }

    pub async fn sign_in(&self, user: &str, audience: &str, more: &[(&str, &str)]) -> String {
        let grant =
            [("grant_type", "password"), ("client_id", "coder-app"), ("username", user), ("resource", audience)];
        let answer = json(self.client.post(format!("{}/token", self.url)).form(&[&grant, more].concat())).await;
        answer["access_token"].as_str().unwrap_or_else(|| panic!("no token in {answer}")).to_owned()
    }

    pub async fn get(&self, path: &str) -> Value {
        json(self.client.get(format!("{}{path}", self.url))).await
    }

    /// `rotate`, `revoke` or `override`.
    pub async fn control(&self, action: &str, body: Value) {
        json(self.client.post(format!("{}/test/{action}", self.url)).json(&body)).await;
    }

    pub async fn requests(&self, path: &str) -> u64 {
        self.get("/test/requests").await[path].as_u64().unwrap_or(0)
    }

    pub async fn stop(mut self) {
        // Waiting closes its standard input first.
        assert!(self.process.wait().await.unwrap().success());
    }
}

async fn json(request: RequestBuilder) -> Value {
    request.send().await.unwrap().json().await.unwrap()
}
