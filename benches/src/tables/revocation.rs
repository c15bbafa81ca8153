//! The time from starting `warden registry revoke` to the first call that a gateway refuses for it.

use std::{
    fs,
    net::SocketAddr,
    path::PathBuf,
    process::Command,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Bench, new_folder};
use crate::{
    Result,
    channel::{self, Address},
    client::{Client, Era},
    cores::Core,
    echo::Catalogue,
    load::median,
    process::{Process, free_addresses},
    report::{self, figure},
    text::Text,
};

const TRIALS_IN_A_ROUND: usize = 4;
const PATIENCE: Duration = Duration::from_secs(30);

/// What a call is told if its task ends before it, while it is judged, or while it runs.
const TASK_ENDED: &[&str] = &["HTTP 401", "task has closed", "task ended"];

/// A registry, its keyring and a gateway's config, in one folder.
struct Site<'a> {
    bench: &'a Bench,
    folder: PathBuf,
}

pub async fn print(bench: &Bench, scratch: &TempDir) -> Result {
    report::heading(
        "From `warden registry revoke` to a refused call",
        &["Revoked", "Followed by", "Median", "Slowest"],
    );
    for (source, is_served) in [("`registry.url`", true), ("`registry.folder`", false)] {
        let site = Site { bench, folder: new_folder(scratch)? };
        for (what, times) in ["A card", "A manifest"].into_iter().zip(site.measure(is_served).await?) {
            let slowest = times.iter().copied().reduce(f64::max);
            report::row(&[what, source, &figure(median(times), 0, " ms"), &figure(slowest, 0, " ms")]);
        }
    }
    Ok(())
}

impl Site<'_> {
    /// In milliseconds, for cards and for manifests.
    async fn measure(&self, is_served: bool) -> Result<[Vec<f64>; 2]> {
        let ([listen, admin], [published, _]) = (free_addresses()?, free_addresses()?);
        let servers: Vec<_> = (0..self.bench.rounds * TRIALS_IN_A_ROUND).map(|trial| format!("echo{trial}")).collect();
        let key = self.run("registry init")?;
        self.run("registry enrol publisher dev --tier irreversible --servers *")?;
        self.run("registry enrol operator ops --deployments bench")?;
        let url = is_served.then(|| format!("http://{published}"));
        let echo = json!({"url": self.bench.upstream.url(Catalogue::SINGLE)});
        let config = json!({
            "listen": listen,
            "admin_listen": admin,
            "state_dir": "state",
            "registry": {"key": key, "url": url, "folder": "registry", "deployment": "bench"},
            "mcpServers": servers.iter().map(|server| (server.clone(), echo.clone())).collect::<Value>(),
            "agents": {"bench": {"card": true, "tools": ["*"]}},
        });
        fs::write(self.folder.join("warden.yaml"), format!("{config:#}"))?;
        self.run("pin --yes")?;
        let _registry = self.start(&format!("registry serve --listen {published}"), published, "/healthz").await?;
        let _gateway = self.start("serve", admin, "/readyz").await?;

        let (mut cards, mut manifests) = (Vec::new(), Vec::new());
        for server in &servers {
            let address = self.sign_in(listen, server)?;
            cards.push(self.time(&address, "card card.json", TASK_ENDED).await?);
            let address = self.sign_in(listen, server)?;
            manifests.push(self.time(&address, &format!("manifest {server}"), &["shut out"]).await?);
        }
        Ok([cards, manifests])
    }

    /// With a new card, which is left in `card.json`.
    fn sign_in(&self, gateway: SocketAddr, server: &str) -> Result<Address> {
        let parties = format!("--developer dev --operator ops --deployment bench --code sha256:{}", "0".repeat(64));
        self.run(&format!("registry card bench {parties} --tools * --out card.json"))?;
        let task: Value = serde_json::from_str(&self.run(&format!("attest --url http://{gateway} --card card.json"))?)?;
        let key = task["token"].as_str().ok_or("`warden attest` printed no token")?.to_owned();
        Ok(Address::Http { socket: gateway, path: format!("/mcp/{server}"), key })
    }

    async fn time(&self, address: &Address, revoked: &str, refusals: &[&str]) -> Result<f64> {
        let (mut client, tools) =
            (Client::connect(address, Era::Stateless).await?, Catalogue::SINGLE.names().collect::<Vec<_>>());
        client.call(&tools, json!({}), Text::Prose, 200).await?;
        let started = Instant::now();
        self.run(&format!("registry revoke {revoked}"))?;
        while started.elapsed() < PATIENCE {
            match client.call(&tools, json!({}), Text::Prose, 200).await {
                Ok(_) => tokio::time::sleep(Duration::from_millis(1)).await,
                Err(error) if refusals.iter().any(|refusal| error.to_string().contains(refusal)) => {
                    return Ok(started.elapsed().as_secs_f64() * 1e3);
                }
                Err(error) => return Err(error),
            }
        }
        Err("a revocation did not take effect".into())
    }

    async fn start(&self, words: &str, address: SocketAddr, health: &str) -> Result<Process> {
        let is_ready = async || channel::probe(address, health).await;
        Process::start(self.bench.cores, &mut self.command(words), &self.folder, is_ready).await
    }

    /// Gives what it printed.
    fn run(&self, words: &str) -> Result<String> {
        let mut command = self.command(words);
        let output = self.bench.cores.spawn(crate::process::piped(&mut command), Core::Both)?.wait_with_output()?;
        if !output.status.success() {
            return Err(format!("`warden {words}` failed:\n{}", String::from_utf8_lossy(&output.stderr)).into());
        }
        Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(&self.bench.warden);
        command.args(words.split(' ')).current_dir(&self.folder).env("WARDEN_KEYRING", self.folder.join("keyring"));
        command
    }
}
