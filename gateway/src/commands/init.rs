//! `warden init`: from MCP clients' own configs to a pinned `warden.yaml`.

mod enrol;
mod files;
pub mod home;
mod layers;
mod offer;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use clap::Args;
pub use home::default_config;
use miette::{IntoDiagnostic, ensure};
use warden_config::{
    DEFAULT_ADMIN_LISTEN, DEFAULT_LISTEN, default_state_dir,
    import::{self, Plan},
};
use warden_embedder::Assets;

use self::{files::Files, home::CONFIG_NAME};
use super::pin;
use crate::{launch, random, registry::Pins, terminal::printable};

#[derive(Args)]
pub struct Options {
    /// The clients' configs to read [default: the usual ones, here and in your home folder]
    files: Vec<PathBuf>,
    /// Pin without asking, and install no hooks unless `--hooks` or `--tool-hook` is given
    #[arg(long, short)]
    yes: bool,
    /// Overwrite Warden's files without asking
    #[arg(long)]
    force: bool,
    /// Install the clients' prompt hooks without asking
    #[arg(long)]
    hooks: bool,
    /// Put Claude Code's built-in tools under Warden without asking
    #[arg(long)]
    tool_hook: bool,
    /// The address for agents
    #[arg(long, value_name = "IP:PORT", default_value_t = DEFAULT_LISTEN)]
    listen: SocketAddr,
    /// The address for operators and health checks
    #[arg(long, value_name = "IP:PORT", default_value_t = DEFAULT_ADMIN_LISTEN)]
    admin_listen: SocketAddr,
}

/// `named` is the `--config` that was given, if one was.
pub fn run(named: Option<&Path>, options: &Options) -> miette::Result<()> {
    let mut layout = layout(named, options)?;
    let sources = sources(&layout, options)?;
    let mut displaced = None;
    if named.is_none() && (home::kept_config(&layout.folder).is_some() || !import::safe_home(&sources, &layout)?) {
        let kept = home::of(&layout.config_file)?.join(CONFIG_NAME);
        displaced = Some(layout.config_file).filter(|local| local.exists() && !kept.exists());
        layout.config_file = kept;
        println!(
            "The config goes outside this folder, which a server can write. Commands that you run here will find it."
        );
    }
    let (plan, config_file) = (import::plan(&sources, &layout)?, &layout.config_file);
    if plan.servers.is_empty() && (config_file.exists() || displaced.is_some()) {
        print_notes(&plan);
        miette::bail!("there is no server to carry over, so the config that you have is left as it is");
    }
    Files { plan: &plan, config_file, displaced, sources: &sources }.write(options.force)?;

    println!();
    let pinned = pin::run(config_file, &pin::Options { yes: options.yes, ..Default::default() });
    let has_failed = pinned.is_err();
    let unpinned = match pinned {
        Ok(()) => Vec::new(),
        Err(error) => {
            eprintln!("{error:?}");
            plan.servers.iter().map(String::as_str).filter(|name| is_pinned(config_file, name) != Some(true)).collect()
        }
    };
    print_notes(&plan);
    for snippet in &plan.snippets {
        println!("\nFor {}, put this in place of the servers in {}:\n", snippet.client, printable(&snippet.file));
        print!("{}", snippet.text);
    }
    let flag = named.map(|_| format!(" --config '{}'", shown(config_file).replace('\'', r"'\''"))).unwrap_or_default();
    if unpinned.len() < plan.servers.len() {
        offer::hooks(&sources, &layout, options, &flag);
        enrol::offer(config_file, options, &flag);
        println!(
            "\nTo give an agent one objective and a task of its own: warden run{flag} --objective TEXT -- COMMAND"
        );
    }
    if has_failed && unpinned.is_empty() && !plan.servers.is_empty() {
        println!("\nThe gateway will not start yet. Once you have dealt with the error above, run:\n");
        println!("  warden pin{flag}\n  warden serve{flag}");
        miette::bail!("the servers are pinned, but `warden pin` did not finish");
    }
    print_next_steps(&plan, &unpinned, config_file, &flag);
    ensure!(unpinned.len() < plan.servers.len(), "the config is written, but no server is pinned yet");
    Ok(())
}

fn layout(named: Option<&Path>, options: &Options) -> miette::Result<import::Options> {
    ensure!(options.listen != options.admin_listen, "`--listen` and `--admin-listen` must differ");
    ensure!(
        options.listen.ip().is_loopback(),
        help = "afterwards, set `listen` and `tls` in the config",
        "`--listen` must be a loopback address, as `init` sets up plain HTTP"
    );
    let folder = home::current_folder()?;
    let config_file: PathBuf = folder.join(named.unwrap_or(CONFIG_NAME.as_ref())).components().collect();
    let (kept, state_dir) = (home::of(&config_file)?, default_state_dir(&config_file, &super::environment)?);
    let every_projects = [&kept, &state_dir].into_iter().filter_map(|folder| folder.parent());
    Ok(import::Options {
        reserved: every_projects.chain([Assets::in_cache().into_diagnostic()?.folder()]).map(Path::to_owned).collect(),
        layers: layers::available(),
        secrets_dir: kept.join("secrets"),
        state_dir,
        folder,
        config_file,
        home: home::user()?,
        relocations: import::Relocations::in_environment(&super::environment),
        api_key: random::token(),
        launcher_key: random::token(),
        hook_key: random::token(),
        listen: options.listen,
        admin_listen: options.admin_listen,
        warden_program: std::env::current_exe().into_diagnostic()?,
    })
}

fn sources(layout: &import::Options, options: &Options) -> miette::Result<Vec<PathBuf>> {
    let named: Vec<_> = options.files.iter().map(|file| layout.folder.join(file).components().collect()).collect();
    let sources = if named.is_empty() { import::find(layout) } else { named };
    ensure!(
        !sources.is_empty(),
        help = "run this in a project that has an .mcp.json, or name a file that has `mcpServers`: `warden init FILE`",
        "no MCP client has a config here or in your home folder"
    );
    sources.iter().for_each(|source| println!("Reading {}", shown(source)));
    Ok(sources)
}

/// None if something that it takes to tell is missing.
fn is_pinned(config_file: &Path, server: &str) -> Option<bool> {
    let config = super::load_config(config_file).ok()?;
    let manifest = Pins::latest(&config).ok()?.previous(server)?;
    Some(launch::check_source(&config.servers.get(server)?.transport, &manifest).is_ok())
}

fn print_notes(plan: &Plan) {
    println!("\nNotes:");
    plan.notes.iter().for_each(|note| println!("  - {note}"));
}

fn print_next_steps(plan: &Plan, unpinned: &[&str], config_file: &Path, flag: &str) {
    let file = shown(config_file);
    if plan.servers.is_empty() {
        println!("\nAdd a server to {file}, then run:\n\n  warden pin{flag}");
    } else if !unpinned.is_empty() {
        println!("\nNot pinned, and so not served: {}. The config is {file}.", unpinned.join(", "));
        let divider = if unpinned.iter().any(|name| name.starts_with('-')) { " --" } else { "" };
        println!(
            "Once you have dealt with the cause above, run:\n\n  warden pin{flag}{divider} {}",
            unpinned.join(" ")
        );
    }
    let when = if unpinned.len() == plan.servers.len() {
        "Then"
    } else if unpinned.is_empty() {
        "Now"
    } else {
        "The others are ready. Now"
    };
    println!("\n{when} start the gateway:\n\n  warden serve{flag}");
}

pub fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}
