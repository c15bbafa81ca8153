use std::{path::PathBuf, time::Duration};

use warden_config::{Config, Grant, default_state_dir};
use warden_model::{Access, Allowlist, Integrity, Isolation, Mode, Network, Resources, Risk, Sandbox, Sensitivity};
use warden_model::{Bound, Per};

use crate::site::{KEY, Site, allowlist, process, remote};

#[test]
fn defaults_are_closed() {
    let config = Site::new().load("mcpServers: {a: {command: server}}").unwrap();
    let server = &config.servers["a"];
    assert_eq!((server.trust, server.sensitivity), (Integrity::External, Sensitivity::Internal));
    assert_eq!((server.sampling, server.timeout), (false, Duration::from_mins(10)));
    assert_eq!(allowlist(&config, "a"), &Allowlist::default());
    assert_eq!(config.listen.to_string(), "127.0.0.1:8420");
    assert_eq!((config.max_message_size, config.task_idle), (32 << 20, Duration::from_hours(24)));
    assert_eq!(config.stages.rules, Mode::Enforce);
}

#[test]
fn every_kind_of_setting_arrives() {
    let site = Site::new();
    let files = [site.write("agent.key", format!("\u{feff}{KEY}\r\n")), site.write("client", "s3cret\n")];
    let text = "
allowed_origins: ['HTTPS://App.example.com:443/', 'vscode-webview://abc']
max_message_size: 1MiB
task_idle: 2d
tls: {cert_file: cert.pem, key_file: key.pem}
mcpServers:
  local:
    command: ./bin/server
    env_files: {TOKEN: client}
    sandbox: {read: [~/docs], write: [./work/], exec: [jq, bin/x], network: [Example.com:443]}
    tools: {drop: {risk: irreversible, approval: always, alias: remove}}
  open: {command: x, sandbox: none, type: stdio}
  crm:
    url: http://crm.internal/mcp
    allow_http: true
    headers: {X-Team: 7}
    oauth: {grant: token_exchange, token_url: 'https://login.example.com/token', client_id: warden, client_secret_file: client}
agents:
  coder: {api_key_file: agent.key, tools: [local/*]}
  pod: {tools: ['*'], require_task: true}
jwt:
  - {issuer: https://id.example.com, audience: warden, agents: {'system:serviceaccount:a:b': pod}}
limits:
  - {tools: [crm/refund], max: 3, per: task}
  - tools: ['*']
    max: 100
    per: user
    window: 1h
";
    let config = site.load(text).unwrap();
    assert_eq!(config.allowed_origins, ["https://app.example.com", "vscode-webview://abc"]);
    assert_eq!((config.max_message_size, config.task_idle), (1 << 20, Duration::from_hours(48)));
    assert_eq!(config.secret_files, [&files[..], &[site.project.join("key.pem")]].concat());
    assert_eq!(PathBuf::from(&process(&config, "local").command), site.project.join("bin/server"));
    assert_eq!(process(&config, "local").env["TOKEN"].expose(), "s3cret");
    let expected = Allowlist {
        read: vec![site.home.join("docs")],
        write: vec![site.project.join("work")],
        exec: vec!["jq".into(), site.project.join("bin/x")],
        network: Network::Only(vec!["example.com:443".parse().unwrap()]),
        ..Allowlist::default()
    };
    assert_eq!(allowlist(&config, "local"), &expected);
    let tool = &config.servers["local"].tools["drop"];
    assert_eq!(
        (tool.risk, tool.needs_approval, tool.alias.as_deref()),
        (Some(Risk::Irreversible), true, Some("remove"))
    );
    assert_eq!(process(&config, "open").sandbox, Sandbox::None);
    assert_eq!(remote(&config, "crm").headers["x-team"].expose(), "7");
    assert_eq!(remote(&config, "crm").oauth.as_ref().unwrap().grant, Grant::TokenExchange);
    assert_eq!(config.agents["coder"].api_key.as_ref().unwrap().expose(), KEY);
    assert_eq!((&*config.jwt[0].agent_claim, &*config.jwt[0].agents["system:serviceaccount:a:b"]), ("sub", "pod"));
    let limits: Vec<_> = config.limits.iter().map(|limit| (limit.bound.clone(), limit.per, limit.line)).collect();
    assert_eq!(limits, [(Bound::Calls(3), Per::Task, 24), (Bound::Calls(100), Per::User, 25)]);
}

#[test]
fn scalars_keep_their_text_however_the_file_is_saved() {
    let json = "\u{feff}{\r\n\t\"mcpServers\":\t{\"a\": {\r\n\t\t\"command\":\"x\",\"args\":[1.10,true,1e3,\"\\ud83d\\ude00\\/\"]}}}";
    let yaml = "mcpServers:\r\n  a:\r\n    command: x\r\n    args: [1.10, true, 1e3, 😀/]\r\n";
    for text in [json, yaml] {
        assert_eq!(process(&Site::new().load(text).unwrap(), "a").args, ["1.10", "true", "1e3", "😀/"]);
    }
    let config = Site::new().load("mcpServers: {a: {command: x, args: [no, 007, 0x1F, '']}}").unwrap();
    assert_eq!(process(&config, "a").args, ["no", "007", "0x1F", ""]);
}

#[test]
fn a_block_may_be_commented_out() {
    let site = Site::new();
    assert_eq!(
        site.load("mcpServers:\n # a: {}\nagents:\nlimits:\nstages:\n").unwrap(),
        site.load("mcpServers: {}").unwrap()
    );
}

#[test]
fn variables_are_read_after_parsing() {
    let site = Site::new();
    let file = site.write("token", "from-file\n");
    let args = "[${A}, '${A}-${B}', ${YAML}, ${UNSET:-x}, $${A}, $A$$, ${file:token}]";
    let config =
        site.load(format!("stages: {{rules: ${{MODE}}}}\nmcpServers: {{a: {{command: x, args: {args}}}}}")).unwrap();
    let yaml = site.environment()("YAML").unwrap();
    let expected =
        ["value-of-variable-A", "value-of-variable-A-value-of-variable-B", &yaml, "x", "${A}", "$A$$", "from-file"];
    assert_eq!(process(&config, "a").args, expected);
    assert_eq!((config.stages.rules, config.secret_files), (Mode::Observe, vec![file]));
}

#[test]
fn each_file_has_its_own_state_dir() {
    let site = Site::new();
    let state_dir = |file: &PathBuf| Config::load_state_dir(file, &site.environment()).unwrap();
    let (first, second) =
        (site.write("a/warden.yaml", "mcpServers: {}"), site.write("b/warden.yaml", "mcpServers: {}"));
    assert!(state_dir(&first).starts_with(site.home.join(".local/state/warden")));
    assert_ne!(state_dir(&first), state_dir(&second));
    assert_eq!(state_dir(&first), state_dir(&site.project.join("b/../a/warden.yaml")));
    assert_eq!(state_dir(&first), default_state_dir(&first, &site.environment()).unwrap());
    assert!(Config::load_state_dir(&first, &|_| Some("/xdg".to_owned())).unwrap().starts_with("/xdg/warden"));
}

#[test]
fn partial_loads_need_only_their_own_secrets() {
    let site = Site::new();
    let text = "state_dir: state
mcpServers: {local: {command: x}, crm: {url: 'https://crm.example.com', headers: {a: ${UNSET}}}}
agents: {coder: {api_key: ${UNSET}, tools: [crm/*]}}
limits: [{tools: [crm/*], max: 1, per: task}]";
    assert!(site.load(text).is_err());
    let file = site.project.join("warden.yaml");
    assert_eq!(Config::load_state_dir(&file, &|_| None).unwrap(), site.project.join("state"));
    let config = Config::load_servers(&file, &|_| None).unwrap();
    assert_eq!(config.servers.keys().collect::<Vec<_>>(), ["local"]);
    assert!(config.agents.is_empty() && config.limits.is_empty());
}

#[test]
fn a_profile_is_found_by_package_or_executable() {
    let site = Site::new();
    let has = |server: &str, tool: &str| {
        site.load(format!("mcpServers: {{a: {{{server}}}}}")).unwrap().servers["a"].profile_risks.contains_key(tool)
    };
    assert!(has(
        "command: npx, args: [-y, '@modelcontextprotocol/server-filesystem@1.2.3', mcp-server-git]",
        "read_file"
    ));
    assert!(has("command: node, args: [node_modules/@modelcontextprotocol/server-memory/dist/index.js]", "read_graph"));
    assert!(has("command: uvx, args: [mcp-server-git==1.0]", "git_log"));
    assert!(has("command: python3, args: [-m, mcp_server_time]", "convert_time"));
    assert!(has("command: /opt/venv/bin/mcp-server-fetch", "fetch"));
    assert!(has("command: x, profile: everything", "get-env"));
    assert!(!has("command: mcp-server-git, profile: none", "git_log"));
    assert!(!has("command: uvx, args: [mcp-server-github]", "git_log"));
    assert!(!has("command: npx, args: ['@other/mcp-server-git']", "git_log"));
    assert!(!has("command: npx, args: ['mcp-server-git@npm:other']", "git_log"));
}

#[test]
fn a_profile_opens_no_folder_and_no_network() {
    let text = "mcpServers: {git: {command: mcp-server-git, args: [-r, .]}, web: {command: mcp-server-fetch}}";
    let config = Site::new().load(text).unwrap();
    assert_eq!(allowlist(&config, "git"), &Allowlist { exec: vec!["git".into()], ..Allowlist::default() });
    assert_eq!(allowlist(&config, "web"), &Allowlist::default());
    assert_eq!(config.servers["web"].profile_risks["fetch"], Risk::Irreversible);
}

#[test]
fn ceilings_templates_and_limits_arrive() {
    let site = Site::new();
    let text = "
mcpServers:
  a:
    command: x
    sandbox:
      write_ceiling: [./work]
      network_ceiling: ['*.example.com:443']
      isolation: per_call
      pool: 2
      limits: {memory: 3GB, time: 5s}
      harmless: [unix_socket]
    tools:
      t: {sandbox: {write: ['./work/new-{name}/..'], network: ['{page.url}']}}
";
    let config = site.load(text).unwrap();
    let (sandbox, templates) = (allowlist(&config, "a"), config.servers["a"].tools["t"].sandbox.as_ref().unwrap());
    assert_eq!((&sandbox.ceiling.write[..], sandbox.write.len()), (&[site.project.join("work")][..], 0));
    assert!(sandbox.ceiling.covers_host(&"a.example.com:443".parse().unwrap()));
    assert_eq!((sandbox.isolation, process(&config, "a").pool), (Isolation::PerCall, 2));
    assert_eq!(sandbox.limits, Resources { memory: 3_000_000_000, processes: 512, time: Duration::from_secs(5) });
    assert_eq!(sandbox.harmless, ["unix_socket"]);
    let written = format!("{}/work/new-{{name}}/..", site.project.display());
    assert_eq!(templates.files, [(Access::Write, written.parse().unwrap())]);
    assert_eq!(templates.arguments().collect::<Vec<_>>(), [&["name"][..], &["page", "url"]]);
}

#[test]
fn a_profile_has_templates_once_there_is_a_ceiling() {
    let site = Site::new();
    let templates = |server: &str| {
        site.load(format!("mcpServers: {{a: {{{server}}}}}")).unwrap().servers["a"].profile_templates.clone()
    };
    assert!(templates("command: mcp-server-fetch, sandbox: {network: any, read_ceiling: [d]}").is_empty());
    let fetch = templates("command: mcp-server-fetch, sandbox: {network_ceiling: ['*:443']}");
    assert_eq!(fetch["fetch"].network, ["{url}".parse().unwrap()]);
    let files = templates("command: mcp-server-filesystem, args: [work, docs], sandbox: {read_ceiling: [work]}");
    assert_eq!(files["read_text_file"].files, [(Access::Read, "{path}".parse().unwrap())]);
    assert_eq!(files["read_text_file"].base, site.project.join("work"));
}

#[test]
fn thousands_of_agents_can_share_their_settings() {
    let mut text =
        "mcpServers: {a: {command: x}}\nagents:\n  first: &shared {api_key: ${A}, tools: [a/*]}\n".to_owned();
    text.extend((1..2000).map(|n| format!("  agent{n}: {{<<: *shared, api_key: {KEY}{n}}}\n")));
    let config = Site::new().load(text).unwrap();
    assert_eq!(config.agents.len(), 2000);
    assert!(config.agents["agent1999"].tools.includes_server("a"));
}
