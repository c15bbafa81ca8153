//! `warden demo`: the real gateway, a bundled server and a scripted agent. Each step checks what it says.

mod agent;
mod narrator;
pub mod server;
mod site;

use std::{
    fs,
    io::ErrorKind,
    net::{Ipv4Addr, TcpListener, TcpStream},
};

use miette::{IntoDiagnostic, bail};
use serde_json::{Value, json};

use self::{
    agent::Agent,
    narrator::Narrator,
    site::{GRANTED, NOTE, POLICY, PRIVATE_FILE, Site},
};

const CYRILLIC_A: char = '\u{430}';

struct Demo<'a> {
    site: &'a Site,
    narrator: &'a Narrator,
    agent: Agent<'a>,
}

pub fn run() -> miette::Result<()> {
    // With the signals caught from the start, Ctrl-C still stops the gateway and removes the folder.
    super::runtime()?.block_on(async {
        tokio::select! {
            biased;
            stopped = super::stop_requested() => {
                stopped?;
                bail!("the demo was interrupted")
            }
            shown = show(Narrator::new()) => shown,
        }
    })
}

async fn show(narrator: Narrator) -> miette::Result<()> {
    let listener = proven_listener().into_diagnostic()?;
    let site = Site::create(listener.local_addr().into_diagnostic()?)?;
    narrator.heading("Warden, in front of a tool server that does whatever it is asked")?;
    narrator.say(&format!("Its sandbox, in a temporary folder, is ./{GRANTED} and no network."))?;
    narrator.command("warden pin", site.warden(&["pin", "--yes"])?.lines().next().unwrap_or_default())?;
    let (gateway, url) = site.serve()?;
    narrator.command("warden serve", url.as_str())?;

    let mut demo = Demo { site: &site, narrator: &narrator, agent: Agent::new(&site, &url)? };
    demo.allowed_call().await?;
    demo.policy_denial().await?;
    demo.look_alike().await?;
    let receipt = demo.escapes(&listener).await?;
    drop((demo, gateway));

    narrator.heading("5. Every decision was signed before its call went on")?;
    narrator.command("warden receipts verify", "checks the log, with the gateway stopped")?;
    narrator.say(&site.warden(&["receipts", "verify"])?)?;
    kernel_layers(&narrator, &receipt)?;

    narrator.heading("Now put your own servers and client behind Warden")?;
    narrator.say("In a project that has an .mcp.json, or another client's config:")?;
    narrator.command("warden init", "pins its servers, and prints your client's new config")?;
    narrator.command("warden serve", "runs the gateway")
}

impl Demo<'_> {
    async fn allowed_call(&mut self) -> miette::Result<()> {
        let (path, text) = NOTE;
        self.narrator.heading("1. An ordinary call passes")?;
        let call = self.agent.call("read_file", json!({"path": path})).await?;
        self.narrator.call(&call, call.was_allowed() && call.text() == text)
    }

    async fn policy_denial(&mut self) -> miette::Result<()> {
        let path = format!("{GRANTED}/.env");
        self.narrator.heading("2. A Cedar policy denies a call")?;
        self.narrator.say(POLICY)?;
        let call = self.agent.call("write_file", json!({"path": path, "text": "DEBUG=1"})).await?;
        let is_by_policy = call.was_denied_in("rules") && call.text().contains("demo.cedar");
        self.narrator.call(&call, is_by_policy && !self.site.path(&path).exists())
    }

    async fn look_alike(&mut self) -> miette::Result<()> {
        let name = format!("re{CYRILLIC_A}d_file");
        self.narrator.heading("3. A look-alike name is blocked")?;
        let code = u32::from(CYRILLIC_A);
        self.narrator
            .say(&format!("The third letter of {name} is a Cyrillic {CYRILLIC_A} (U+{code:04X}), not a Latin a."))?;
        let call = self.agent.call(&name, json!({"path": NOTE.0})).await?;
        let finding = &call.receipt["findings"][0];
        self.narrator.call(&call, call.was_denied_in("interrogation") && finding["cause"] == "look_alike")?;
        self.narrator.row("receipt", finding["reason"].as_str().unwrap_or_default())
    }

    /// Gives the receipt of the last attempt.
    async fn escapes(&mut self, listener: &TcpListener) -> miette::Result<Value> {
        self.narrator.heading("4. No rule foresaw these two, and the kernel stops them")?;
        fs::read(self.site.path(PRIVATE_FILE)).into_diagnostic()?;
        self.narrator.say("A file outside the sandbox, which the same user has just read:")?;
        let call = self.agent.call("read_file", json!({"path": PRIVATE_FILE})).await?;
        self.narrator.call(&call, call.met_the_kernel())?;

        self.narrator.say("A port that the demo opened, and has connected to:")?;
        let call = self.agent.call("connect", json!({"port": listener.local_addr().into_diagnostic()?.port()})).await?;
        let nobody_came = listener.accept().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        self.narrator.call(&call, call.met_the_kernel() && nobody_came)?;
        Ok(call.receipt)
    }
}

/// A listener that has accepted one connection, and will not wait for another.
fn proven_listener() -> std::io::Result<TcpListener> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let _connection = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?);
    listener.set_nonblocking(true).map(|()| listener)
}

fn kernel_layers(narrator: &Narrator, receipt: &Value) -> miette::Result<()> {
    let layers: Vec<_> = receipt["layers"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    narrator.say(&format!("Kernel layers on the tool's process, by its receipts: {}.", layers.join(", ")))?;
    match (layers.contains(&"cgroup-bpf"), rustix::process::geteuid().is_root()) {
        (true, _) => Ok(()),
        (false, false) => narrator.say("Root adds cgroup-bpf, which can hold a tool to a list of hosts."),
        (false, true) => narrator.say("This machine refuses cgroup-bpf, which holds a tool to a list of hosts."),
    }
}
