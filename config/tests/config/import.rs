use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;
use warden_config::import;
use warden_model::ToolId;

use crate::site::{KEY, Site, assert_noted, process, remote};

#[test]
fn a_file_is_read_as_people_save_it() {
    let text =
        "\u{feff}// mine\r\n{\"mcpServers\": {/* one */ \"a\": {\"command\": \"x\", \"args\": [1.10, true,],},}}";
    let (plan, config) = Site::new().import(".mcp.json", text);
    assert_eq!(process(&config, "a").args, ["1.10", "true"]);
    assert_eq!(config.agents["default"].api_key.as_ref().unwrap().expose(), KEY);
    assert!(plan.config_text.starts_with("# yaml-language-server: $schema=warden.schema.json\n"));
}

#[test]
fn secrets_move_to_files_and_still_reach_their_servers() {
    let args =
        ["--api-key", "S3C-a", "--token=S3C-b", "postgres://me:S3C-c@db/x", "S3C0123456789abcdef", "--port", "80"];
    let url = "https://example.com/mcp?apiKey=S3C-d";
    let servers = json!({"mcpServers": {
        "a": {"command": "x", "args": args, "env": {"TOKEN": "S3C-e", "DSN": "S3C-f with no telling name", "LEVEL": "info",
            "URL": "https://me:S3C-g@${HOST}", "KEY": "${MY_KEY:-S3C-h}"}},
        "b": {"url": url, "headers": {"Authorization": "Bearer S3C-i", "X-Key": "Bearer ${T}", "Accept": "*/*"}},
        "c": {"url": "https://me:S3C-j@example.com"},
    }});
    let (plan, config) = Site::new().import(".mcp.json", servers.to_string());
    assert!(!format!("{plan:?}").contains("S3C"), "{}", plan.config_text);
    assert!(!format!("{plan:?}").contains(KEY));
    assert!(
        ["LEVEL: \"info\"", "\"--port\", \"80\"", "\"Bearer ${T}\""].iter().all(|kept| plan.config_text.contains(kept))
    );
    assert_eq!(process(&config, "a").args, args);
    assert_eq!(process(&config, "a").env["TOKEN"].expose(), "S3C-e");
    assert_eq!(process(&config, "a").env["URL"].expose(), "https://me:S3C-g@value-of-variable-HOST");
    assert_eq!(remote(&config, "b").url.as_str(), url);
    assert_eq!(remote(&config, "b").headers["authorization"].expose(), "Bearer S3C-i");
    assert_noted(&plan, "`Accept` is dropped");
    assert_noted(&plan, "a: it needs HOST, MY_KEY set");
}

#[test]
fn vs_code_variables_are_translated() {
    let site = Site::new();
    let servers = json!({"inputs": [{"id": "region", "default": "eu"}, {"id": "api-key", "password": true}], "servers": {
        "a": {"command": "x", "args": ["${workspaceFolder}${/}x", "${userHome}", "${env:A}", "${input:region}"], "envFile": ".env"},
        "b": {"type": "http", "url": "https://example.com", "headers": {"X-Key": "${input:api-key}"}},
    }});
    let (plan, config) = site.import(".vscode/mcp.json", servers.to_string());
    let (file, home) = (format!("{}/x", site.project.display()), site.home.display().to_string());
    assert_eq!(process(&config, "a").args, [&file, &home, "value-of-variable-A", "value-of-variable-REGION"]);
    assert_eq!(plan.servers, ["a"]);
    assert_noted(&plan, "b: commented out: its client asked you for a value; set API_KEY");
    assert_noted(&plan, "`envFile` is not carried over");
    let uncommented = plan.config_text.replace("  # Not", "# Not").replace("\n  # ", "\n  ");
    assert_eq!(remote(&site.load(uncommented).unwrap(), "b").headers["x-key"].expose(), "value-of-variable-API_KEY");
}

#[test]
fn codex_settings_are_translated() {
    let site = Site::new();
    let script = site.write("tools/server.js", "");
    let text = r#"
        model = "any"
        [mcp_servers.a]
        command = "node"
        args = ["server.js", "${A}"]
        cwd = "tools"
        env_vars = ["PASSED", { name = "IN_TABLE", source = "local" }]
        disabled_tools = ["drop"]
        [mcp_servers.b]
        url = "https://example.com/mcp"
        bearer_token_env_var = "T"
        env_http_headers = { X-Org = "ORG" }
        enabled_tools = ["search"]
        [mcp_servers.c]
        command = "x"
        enabled = false
    "#;
    let (plan, config) = site.import(".codex/config.toml", text);
    assert_eq!(plan.servers, ["a", "b"]);
    assert_eq!(process(&config, "a").args, [script.to_str().unwrap(), "${A}"]);
    assert_eq!(process(&config, "a").env["PASSED"].expose(), "value-of-variable-PASSED");
    assert_eq!(process(&config, "a").env["IN_TABLE"].expose(), "value-of-variable-IN_TABLE");
    assert!(config.servers["a"].tools["drop"].needs_approval);
    assert_eq!(remote(&config, "b").headers["authorization"].expose(), "Bearer value-of-variable-T");
    assert_eq!(remote(&config, "b").headers["x-org"].expose(), "value-of-variable-ORG");
    let allowed = |tool| config.agents["default"].tools.allows(&ToolId::new("b", tool));
    assert!(allowed("search") && !allowed("delete"));
}

#[test]
fn claude_code_gives_only_this_projects_servers() {
    let site = Site::new();
    let server = json!({"command": "x"});
    site.write(".mcp.json", json!({"mcpServers": {"shared": server, "refused": server}}).to_string());
    let user = json!({"mcpServers": {"global": server}, "projects": {
        site.project.to_str().unwrap(): {"mcpServers": {"local": server}, "disabledMcpjsonServers": ["refused"]},
        "/elsewhere": {"mcpServers": {"other": server}},
    }});
    assert_eq!(site.import("../.claude.json", user.to_string()).0.servers, ["shared", "local", "global"]);
}

#[test]
fn names_are_cleaned_and_kept_apart() {
    let site = Site::new();
    let server = |command| json!({"command": command});
    let first = json!({"mcpServers": {"my server": server("a"), "my-server": server("b"), "日本": server("c"), "same": server("d")}});
    site.write(".mcp.json", first.to_string());
    let second = json!({"mcpServers": {"my-server": server("e"), "same": server("d"), "null": server("f")}});
    let (plan, config) = site.import(".cursor/mcp.json", second.to_string());
    assert_eq!(plan.servers, ["my-server-2", "my-server", "server", "same", "my-server-3", "null"]);
    assert_eq!(process(&config, "my-server").command, "b");
    assert_noted(&plan, "my-server-2: renamed from `my server`");
}

#[test]
fn windows_wrappers_come_off() {
    let servers = json!({"mcpServers": {
        "a": {"command": "cmd", "args": ["/c", "npx", "-y", "pkg"]},
        "b": {"command": "C:\\Windows\\System32\\CMD.EXE", "args": ["/d", "/C", "npx -y pkg"]},
        "c": {"command": "C:\\Program Files\\nodejs\\npx.cmd", "args": ["-y", "pkg"]},
        "d": {"command": "npx -y pkg"},
    }});
    let (_, config) = Site::new().import(".cursor/mcp.json", servers.to_string());
    for server in ["a", "b", "c", "d"].map(|name| process(&config, name)) {
        assert_eq!((&*server.command, server.args.join(" ")), ("npx", "-y pkg".to_owned()));
    }
}

#[test]
fn what_cannot_work_is_noted_and_stops_nothing() {
    let servers = json!({"mcpServers": {
        "off": {"command": "x", "disabled": true},
        "odd": {"command": "x", "args": "y"},
        "boxed": {"command": "docker", "args": ["run", "image"]},
        "plain": {"url": "http://crm.internal/mcp", "headers": {"X-Key": "k"}},
        "loop": {"url": "http://localhost:8420/mcp/files"},
    }});
    let (plan, config) = Site::new().import(".mcp.json", servers.to_string());
    assert!(plan.servers.is_empty() && config.servers.is_empty());
    for words in ["it is disabled", "`args` is not a list", "`sandbox: none`", "`allow_http: true`", "it is Warden"] {
        assert_noted(&plan, words);
    }
}

#[test]
fn each_snippet_is_one_that_its_client_reads_as_warden() {
    let site = Site::new();
    let snippets = import::plan(&[], &site.options()).unwrap().snippets;
    assert_eq!(
        snippets.iter().map(|snippet| snippet.client).collect::<Vec<_>>(),
        ["Claude Code", "Cursor", "VS Code", "Codex", "Claude Desktop"]
    );
    for snippet in &snippets {
        assert!(snippet.text.contains("\"http://127.0.0.1:8420/mcp\"") && !snippet.text.contains(KEY));
        site.write(&snippet.file, &snippet.text);
    }
    let (again, _) = site.init(&site.options());
    assert_eq!(again.notes.iter().filter(|note| note.ends_with("it is Warden")).count(), 5);
}

#[test]
fn a_syntax_error_names_its_line_and_no_value() {
    let site = Site::new();
    for (file, text) in [("a.json", "{\n\"token\": \"S3C\" ]"), ("a.toml", "[a]\ntoken = \"S3C")] {
        let error = import::plan(&[site.write(file, text)], &site.options()).unwrap_err().to_string();
        assert!(error.contains(&format!("{file}:2: ")) && !error.contains("S3C"), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_text_stays_text(name in "(?s).{0,8}", text in "[$ {}'\"\\\\#:,*A\n\t\u{1b}\u{7f}\u{85}\u{2028}é😀-]{0,12}!") {
        let server = json!({"command": "x", "args": [text], "env": {"A": text}, format!("{text}?"): 1});
        let servers = json!({"mcpServers": {name: server}}).to_string();
        let (plan, config) = Site::new().import("../.config/Claude/claude_desktop_config.json", servers);
        let process = process(&config, &plan.servers[0]);
        prop_assert_eq!((&*process.args[0], process.env["A"].expose()), (&*text, &*text));
        prop_assert!(!plan.notes.concat().contains(char::is_control));
    }
}

#[test]
fn a_server_that_was_turned_down_in_claude_code_is_left_out() {
    for settings in [".claude/settings.local.json", ".claude/settings.json", "../.claude/settings.json"] {
        let site = Site::new();
        site.write(settings, r#"{"disabledMcpjsonServers": ["b"]}"#);
        let (plan, _) = site.import(".mcp.json", r#"{"mcpServers": {"a": {"command": "x"}, "b": {"command": "y"}}}"#);
        assert_eq!(plan.servers, ["a"], "{settings}");
        assert_noted(&plan, "is left out: it is disabled");
    }
}

#[test]
fn clients_are_followed_to_the_folders_that_their_variables_name() {
    let site = Site::new();
    site.write("../.claude.json", r#"{"mcpServers": {"unused": {"command": "u"}}}"#);
    site.write("../CLAUDE_CONFIG_DIR/.claude.json", r#"{"mcpServers": {"a": {"command": "x"}}}"#);
    site.write("../CODEX_HOME/config.toml", "[mcp_servers.b]\ncommand = 'y'");
    let relocations = import::Relocations::in_environment(&|name| Some(site.home.join(name).display().to_string()));
    assert_eq!(site.init(&import::Options { relocations, ..site.options() }).0.servers, ["a", "b"]);
}

#[test]
fn a_moved_secret_keeps_the_spaces_round_it() {
    let env = json!({"TOKEN": " S3C \n", "SEPARATOR": " "});
    let (plan, config) =
        Site::new().import(".mcp.json", json!({"mcpServers": {"a": {"command": "x", "env": env}}}).to_string());
    assert!(!plan.config_text.contains("S3C"));
    assert_eq!(["TOKEN", "SEPARATOR"].map(|name| process(&config, "a").env[name].expose()), [" S3C \n", " "]);
}
