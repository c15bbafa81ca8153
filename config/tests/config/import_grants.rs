use std::{os::unix::fs::symlink, path::PathBuf};

use serde_json::json;
use warden_config::import::{self, Options};
use warden_model::{Allowlist, Isolation, Layers, Network};

use crate::site::{Site, allowlist, assert_noted, process};

fn serve(site: &Site, folders: &[&str]) -> Vec<PathBuf> {
    let args = [&["-y", "@modelcontextprotocol/server-filesystem"], folders].concat();
    vec![site.write(".mcp.json", json!({"mcpServers": {"files": {"command": "npx", "args": args}}}).to_string())]
}

#[test]
fn each_profiles_needs_are_written_out() {
    let site = Site::new();
    site.write("work/a", "");
    let servers = json!({"mcpServers": {
        "files": {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-filesystem", "work", "/absent/folder"]},
        "git": {"command": "uvx", "args": ["mcp-server-git", "--repository=work"]},
        "anygit": {"command": "uvx", "args": ["mcp-server-git"]},
        "web": {"command": "uvx", "args": ["mcp-server-fetch"]},
        "memory": {"command": "npx", "args": ["@modelcontextprotocol/server-memory"]},
        "unknown": {"command": "x", "args": ["./work"]},
    }});
    let (plan, config) = site.import(".mcp.json", servers.to_string());
    let work = site.project.join("work");
    assert_eq!(allowlist(&config, "files").write, [work.as_path()]);
    assert_eq!(process(&config, "files").args[2], work.to_str().unwrap());
    assert_noted(&plan, "/absent/folder does not exist");
    assert_eq!(allowlist(&config, "git").write, [work.as_path()]);
    assert_eq!(allowlist(&config, "anygit").write, [site.project.as_path()]);
    assert_eq!(allowlist(&config, "web").network, Network::Any);
    assert_eq!(allowlist(&config, "memory").write, plan.folders);
    assert_eq!(
        PathBuf::from(process(&config, "memory").env["MEMORY_FILE_PATH"].expose()),
        plan.folders[0].join("memory.jsonl")
    );
    assert_eq!(allowlist(&config, "unknown"), &Allowlist::default());
    assert_eq!(allowlist(&config, "files").isolation, Isolation::PerCaller);
    assert!(allowlist(&config, "files").ceiling.is_empty() && allowlist(&config, "git").ceiling.is_empty());
    assert_noted(&plan, "isolation: per_call");

    let layers = Layers { cgroup_bpf: true, bpf_lsm: true, ..Layers::default() };
    let (_, config) = site.init(&Options { layers, ..site.options() });
    assert_eq!(allowlist(&config, "files").isolation, Isolation::PerCaller);
    for server in ["files", "git"] {
        assert_eq!(allowlist(&config, server).ceiling.write, [work.as_path()]);
        assert!(allowlist(&config, server).write.is_empty());
    }
    assert_eq!((&allowlist(&config, "git").read, allowlist(&config, "anygit").read.len()), (&vec![work], 0));
    assert_eq!(allowlist(&config, "web").network, Network::None);
    assert!(allowlist(&config, "web").ceiling.covers_host(&"example.com:443".parse().unwrap()));
}

#[test]
fn a_config_inside_a_needed_folder_is_reported_and_not_granted() {
    let site = Site::new();
    let sources = serve(&site, &["."]);
    assert!(import::safe_home(&sources, &site.options()).unwrap());
    assert_eq!(allowlist(&site.init(&site.options()).1, "files").write, [site.project.as_path()]);

    let inside = Options { config_file: site.write("warden.yaml", ""), ..site.options() };
    assert!(!import::safe_home(&sources, &inside).unwrap());
    assert_eq!(allowlist(&site.init(&inside).1, "files").write, sources);
}

#[test]
fn a_served_home_is_granted_around_wardens_files() {
    let site = Site::new();
    serve(&site, &["~"]);
    for file in [".config/editor/a", ".config/warden/secrets/old", ".local/share/a", "notes.txt"] {
        site.write(site.home.join(file), "");
    }
    symlink(site.home.join(".config"), site.home.join("shortcut")).unwrap();
    let (plan, config) = site.init(&site.options());
    let expected = [".config/editor", ".local/share", "notes.txt", "project"].map(|child| site.home.join(child));
    assert_eq!(allowlist(&config, "files").write, expected);
    assert_noted(&plan, "holds Warden's own files");
}

#[test]
fn links_do_not_hide_wardens_files() {
    let site = Site::new();
    site.write("../.config/warden/secrets/old", "");
    symlink(site.home.join(".config/warden/secrets"), site.project.join("link")).unwrap();
    serve(&site, &["link", "../project/../.config/warden"]);
    assert_eq!(allowlist(&site.init(&site.options()).1, "files"), &Allowlist::default());

    symlink(site.home.join(".config/warden"), site.project.join("settings")).unwrap();
    let through_link = Options { config_file: site.project.join("settings/warden.yaml"), ..site.options() };
    assert!(!import::safe_home(&serve(&site, &["."]), &through_link).unwrap());
}
