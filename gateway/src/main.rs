//! Warden, an MCP security gateway. This crate does all of its I/O; `docs/architecture.md` is the map.

mod bounded;
mod caller;
mod capacity;
mod cards;
mod catalog;
mod clock;
mod commands;
mod company;
mod detach;
mod endings;
mod gateway;
mod graph_file;
mod http;
mod identity;
mod idle;
mod judge;
mod launch;
mod lineage;
mod lines;
mod long_work;
mod mcp;
mod permit;
mod plans;
mod prompt;
mod random;
mod receipts;
mod registry;
mod reload;
mod second_opinion;
mod semantics;
mod siem;
mod state_dir;
mod store;
mod telemetry;
mod terminal;
mod tls;
mod trust;
mod upstream;
mod vault;
mod watchtower;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How Warden introduces itself in MCP.
const IMPLEMENTATION: &str = concat!(r#"{"name":"warden","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#);

fn main() -> ExitCode {
    commands::Arguments::parse().run()
}
