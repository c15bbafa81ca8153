//! The yardstick: a plain proxy that reads no JSON.

use std::{fs, net::SocketAddr, path::Path, process::Command};

use crate::{
    Result,
    cores::Cores,
    process::{Process, free_addresses},
};

pub async fn start(cores: Cores, folder: &Path, upstream: SocketAddr) -> Result<(SocketAddr, Process)> {
    let [listen, _] = free_addresses()?;
    let config = include_str!("nginx.conf").replace("LISTEN", &listen.to_string());
    fs::write(folder.join("nginx.conf"), config.replace("UPSTREAM", &upstream.to_string()))?;
    let mut command = Command::new("nginx");
    command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder);
    Ok((listen, Process::listening(cores, &mut command, folder, listen).await?))
}
