//! A peer written in Python: FastMCP's proxy, at its defaults.

use std::{net::SocketAddr, path::Path, process::Command};

use crate::{
    Result,
    cores::Cores,
    process::{Process, free_addresses},
};

pub async fn start(cores: Cores, folder: &Path, upstream: &str) -> Result<(SocketAddr, Process)> {
    let [listen, _] = free_addresses()?;
    let mut command = Command::new("fastmcp");
    command.args(["run", upstream, "--transport", "http", "--no-banner", "--port", &listen.port().to_string()]);
    command.env("FASTMCP_CHECK_FOR_UPDATES", "off");
    Ok((listen, Process::listening(cores, &mut command, folder, listen).await?))
}
