//! What other set-ups change in a call's CPU.

use serde_json::json;
use tempfile::TempDir;

use super::{BUSY, Bench, echo, serve_echo};
use crate::{
    Result,
    channel::Address,
    echo::Catalogue,
    issuer,
    report::{self, figure, micros, ratio},
    upstream::AS_EVENTS,
};

pub async fn print(bench: &Bench, scratch: &TempDir) -> Result {
    report::heading("Other set-ups", &["Set-up", "CPU for a call", "Against the defaults", "Calls a second"]);
    let with = |key: &str, value| {
        let warden = bench.pin_echo(scratch)?;
        warden.edit(|config| config[key] = value).map(|()| warden)
    };
    let streaming = bench.pin(scratch, &json!({"echo": {"url": bench.upstream.url(Catalogue::SINGLE) + AS_EVENTS}}))?;
    let trusting =
        with("jwt", issuer::config(&format!("http://{}{}", bench.upstream.address, issuer::KEYS_PATH), "bench"))?;
    let by_jwt = Address::Http { socket: trusting.listen, path: "/mcp/echo".into(), key: issuer::token()? };
    let (names, subjects): (Vec<_>, Vec<_>) = [
        ("The defaults", serve_echo(&bench.pin_echo(scratch)?).await?),
        ("Signing in with a JWT", echo(by_jwt, Some(trusting.serve().await?))),
        ("A server that replies in SSE", serve_echo(&streaming).await?),
        ("Without WatchTower", serve_echo(&with("watchtower", json!({"mode": "disabled"}))?).await?),
        ("With OCSF events to a file", serve_echo(&with("siem", json!({"file": "events.jsonl"}))?).await?),
    ]
    .into_iter()
    .unzip();
    let figures = bench.compare(&subjects, BUSY).await?;
    for (name, row) in names.into_iter().zip(&figures) {
        report::row(&[name, &micros(row.cpu), &ratio(row.cpu, figures[0].cpu), &figure(row.calls_a_second, 0, "")]);
    }
    Ok(())
}
