//! The commands that a person or an agent waits for, at their usual size and at ten times it.

use std::time::Instant;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{BUSY, Bench, new_folder};
use crate::{
    Result,
    client::Client,
    echo::Catalogue,
    load::median,
    report::{self, figure},
    text::Text,
    warden::{self, Warden},
};

const SCALES: [usize; 2] = [1, 10];
const PASSPHRASE: &str = "quartz heron paddles under nine violet bridges\n";

pub async fn print(bench: &Bench, scratch: &TempDir) -> Result {
    report::heading("Commands", &["Command", "Size", "Time"]);
    for scale in SCALES {
        set_up(bench, scratch, 10 * scale).await?;
        hooks(bench, scratch, scale * (10 << 10)).await?;
        holds(bench, scratch, 3 * scale).await?;
    }
    Ok(())
}

async fn set_up(bench: &Bench, scratch: &TempDir, count: usize) -> Result {
    let url = |server| bench.upstream.url(Catalogue { server, tools: 50, ..Catalogue::SINGLE });
    let servers: Value = (0..count).map(|server| (format!("server{server}"), json!({"url": url(server)}))).collect();
    let size = format!("{count} servers of 50 tools");
    time(bench, "`pin`", &size, async |_| bench.pin(scratch, &servers).map(drop)).await?;

    let warden = bench.pin_echo(scratch)?;
    warden.write("mcp.json", &json!({"mcpServers": servers}).to_string())?;
    time(bench, "`init`", &size, async |_| {
        let config = new_folder(scratch)?.join("warden.yaml");
        warden.run(&["init", "mcp.json", "--yes", "--force", "--config", &config.to_string_lossy()])
    })
    .await
}

async fn hooks(bench: &Bench, scratch: &TempDir, size: usize) -> Result {
    let (warden, hook_key, project) = (bench.pin_echo(scratch)?, warden::new_key(), new_folder(scratch)?);
    warden.edit(|config| {
        config["own_tools"] = json!({"claude": {"profile": "claude_code"}});
        config["agents"]["bench"]["hook_key"] = hook_key.as_str().into();
    })?;
    warden.run(&["pin", "--yes"])?;
    let _gateway = warden.serve().await?;
    time(bench, "`hook`, for a prompt", &report::size(size), async |round| {
        let event = json!({"hook_event_name": "UserPromptSubmit", "prompt": Text::Prose.unique(round as u64, size)});
        hook(&warden, &hook_key, &[], &event)
    })
    .await?;
    time(bench, "`hook --tools`, before and after a write", &report::size(size), async |round| {
        let input = json!({"file_path": project.join("notes.txt"), "content": Text::Code.unique(round as u64, size)});
        ["PreToolUse", "PostToolUse"].into_iter().try_for_each(|moment| {
            let event = json!({
                "hook_event_name": moment, "session_id": "only", "cwd": project,
                "tool_name": "Write", "tool_use_id": round.to_string(), "tool_input": input, "tool_response": input,
            });
            hook(&warden, &warden.key, &["--tools", "claude"], &event)
        })
    })
    .await
}

fn hook(warden: &Warden, key: &str, flags: &[&str], event: &Value) -> Result {
    warden.write("hook.key", key)?;
    let url = format!("http://{}", warden.listen);
    let words = [&["hook", "claude-code", "--url", &url, "--key-file", "hook.key"], flags].concat();
    // A hook that fails or refuses can still exit with 0.
    let said = warden.ask(&words, &event.to_string())?;
    if said.is_empty() { Ok(()) } else { Err(format!("a hook said: {said}").into()) }
}

async fn holds(bench: &Bench, scratch: &TempDir, count: usize) -> Result {
    let warden = bench.pin_echo(scratch)?;
    let said = warden.ask(&["reviewer", "keygen", "ops", "--passphrase-stdin"], PASSPHRASE)?;
    warden.edit(|config| {
        config["mcpServers"]["echo"]["tools"] = json!({"echo0": {"approval": "always"}});
        (config["reviewers"], config["hold_wait"]) = (json!({"ops": said.lines().next()}), json!("1ms"));
    })?;
    let _gateway = warden.serve().await?;
    let mut client = Client::connect(&warden.address("/mcp/echo"), BUSY.era).await?;
    for other in 1..count {
        client.hold("echo0", &format!("other {other}")).await?;
    }
    time(bench, "A hold, `holds approve` and the retry", &format!("{count} holds"), async |round| {
        let text = Text::Prose.unique(round as u64, BUSY.size);
        let id = client.hold("echo0", &text).await?;
        warden.ask(&["holds", "approve", &id, "--passphrase-stdin"], PASSPHRASE)?;
        client.echo("echo0", &text).await.map(drop)
    })
    .await
}

async fn time(bench: &Bench, name: &str, size: &str, mut work: impl AsyncFnMut(usize) -> Result) -> Result {
    let mut milliseconds = Vec::new();
    for round in 0..bench.rounds {
        let started = Instant::now();
        work(round).await?;
        milliseconds.push(started.elapsed().as_secs_f64() * 1e3);
    }
    report::row(&[name, size, &figure(median(milliseconds), 1, " ms")]);
    Ok(())
}
