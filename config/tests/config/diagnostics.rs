use proptest::{prelude::*, test_runner::RngSeed};

use crate::site::{KEY, Site, rendered};

/// The fault is on the text's last line.
#[track_caller]
fn assert_refused(text: &str, expected: &[&str]) {
    let error = Site::new().load(text).unwrap_err();
    let report = rendered(&error);
    assert_eq!(error.line(), Some(text.lines().count() as u64), "{report}");
    assert!(expected.iter().all(|words| report.contains(words)), "no {expected:?} in\n{report}");
}

#[test]
fn an_error_shows_its_place_and_a_suggestion() {
    let site = Site::new();
    let error =
        site.load("\u{feff}# café\r\nmcpServers:\r\n  a:\r\n    sandbox: {read: [é], netwrk: any}\r\n").unwrap_err();
    let expected = "  × warden.yaml:4: unknown key `netwrk`
   ╭─[warden.yaml:4:26]
 4 │     sandbox: … netwrk: …
   ·                ──────
   ╰────
  help: did you mean `network`?
";
    assert_eq!(rendered(&error).replace(&format!("{}/", site.project.display()), ""), expected);
}

#[test]
fn bad_top_level_settings_are_refused() {
    for (line, expected) in [
        ("quartz: 3", ["unknown key `quartz`", "write one of `listen`"]),
        ("store: redis://elsewhere", ["plain traffic to Redis", "store_allow_plain"]),
        ("mcpServers: {}", ["duplicate key `mcpServers`", "keep one"]),
        ("listen: localhost:80", ["an IP address and a port", "localhost:80"]),
        ("listen: 127.0.0.1:8421", ["are the same", "its own port"]),
        ("stages: {rules: obsreve}", ["unknown value `obsreve`", "did you mean `observe`?"]),
        ("task_idle: 30", ["expected a time", "`24h`"]),
        ("max_message_size: 32", ["expected a size", "`32MiB`"]),
        ("policies: a.cedar", ["expected a list", "[first, second]"]),
        ("policies: [{a: b}]", ["expected one value", "quotes"]),
        ("task_idle:\u{a0}1h", ["no-break space", "ordinary space"]),
        ("tls: yes", ["expected keys and values", "indentation"]),
        ("allowed_origins: ['https://*.example.com']", ["web origin", "wildcard"]),
        ("state_dir: ${UNSET}", ["`UNSET` is unset or empty", "export UNSET"]),
        ("state_dir: ${EMPTY}", ["`EMPTY` is unset or empty", "export EMPTY"]),
        ("state_dir: ${env:A}", ["starts no variable", "$${"]),
        ("state_dir: @here", ["not valid YAML", "quote a value"]),
        ("limits: [{tools: ['*'], max: 1, per: user}]", ["needs a `window`", "1h"]),
        ("limits: [{tools: ['*'], max: -1, per: task}]", ["whole number", "-1"]),
        ("limits: [{tools: ['*'], per: task}]", ["exactly one of `max`", "`sum` goes with `max`"]),
        ("limits: [{tools: ['*'], sum: n, max: lots, per: task}]", ["an amount", "99.50"]),
        ("suspend_after: 1", ["from 2 to 1000", "`never`"]),
        ("limits: [{tools: [fiels/*], max: 1, per: task}]", ["unknown server `fiels`", "did you mean `files`?"]),
    ] {
        assert_refused(&format!("mcpServers: {{files: {{command: x}}}}\n{line}"), &expected);
    }
}

#[test]
fn bad_servers_are_refused() {
    for (line, expected) in [
        ("a/b: {command: x}", "not a name"),
        ("a: {trust: tool}", "no `command` or `url`"),
        ("a: {command: x, url: 'https://h'}", "both `command` and `url`"),
        ("a: {command: x, alias: files}", "already in use"),
        ("a: {command: x, type: sse}", "`type` is only for a remote"),
        ("a: {command: x, headers: {}}", "`headers` is only for a remote"),
        ("a: {command: x, sandbox: non}", "did you mean `none`?"),
        ("a: {command: x, sandbox: [./work]}", "not a list"),
        ("a: {command: x, sandbox: false}", "such as `none`"),
        ("a: {command: x, sandbox: {network: h:443}}", "put it in brackets"),
        ("a: {command: x, sandbox: {network: [h]}}", "a host and a port"),
        ("a: {command: x, env: {A: }}", "has no value"),
        ("a: {command: x, env: {1: a, '1': b}}", "duplicate key"),
        ("a: {command: x, env_files: {A: absent}}", "cannot be read"),
        ("a: {command: x, args: [\"\\0\"]}", "NUL"),
        ("a: {command: x, profile: gti}", "did you mean `git`?"),
        ("a: {command: x, sandbox: {network: ['*.h:443']}}", "a wildcard goes in `network_ceiling`"),
        ("a: {command: x, sandbox: {network_ceiling: [h]}}", "hosts and a port"),
        ("a: {command: x, sandbox: {network: any, network_ceiling: ['*:443']}}", "remove `network: any`"),
        ("a: {command: x, sandbox: {read_ceiling: [docs/*]}}", "plain paths"),
        ("a: {command: x, sandbox: {exec_ceiling: [jq]}}", "/usr/bin/jq"),
        ("a: {command: x, sandbox: {isolation: per-call}}", "did you mean `per_call`?"),
        ("a: {command: x, sandbox: {pool: 0}}", "from 1 to 64"),
        ("a: {command: x, sandbox: {limits: {memory: 512}}}", "give its unit"),
        ("a: {command: x, tools: {t: {sandbox: none}}}", "keys and values"),
        ("a: {command: x, tools: {t: {sandbox: {network: ['{url}']}}}}", "no `network_ceiling`"),
        (
            "a: {command: x, sandbox: {read_ceiling: [d]}, tools: {t: {sandbox: {write: ['{p}']}}}}",
            "no `write_ceiling`",
        ),
        ("a: {command: x, sandbox: {read_ceiling: [d]}, tools: {t: {sandbox: {read: ['{p']}}}}", "does not enclose"),
        ("a: {command: x, sandbox: {read_ceiling: [d]}, tools: {t: {sandbox: {read: [{p}]}}}}", "put quotes round"),
        (
            "a: {command: x, sandbox: {network_ceiling: [h:1]}, tools: {t: {sandbox: {network: ['https://{h}']}}}}",
            "no scheme",
        ),
        ("a: {url: 'https://h', tools: {t: {sandbox: {read: ['{p}']}}}}", "only for a confined process"),
        ("a: {url: 'https://h', sandbox: none}", "`sandbox` is only for a process"),
        ("a: {url: 'ws://h'}", "must start with"),
        ("a: {url: 'https://u:p@h'}", "user or a password"),
        ("a: {url: 'https://h', headers: {Mcp-Name: x}}", "sets the header `mcp-name`"),
        ("a: {url: 'https://h', headers: {A: x, a: y}}", "duplicate key"),
        ("a: {url: 'https://h', headers: {A: ${YAML}}}", "line break"),
        ("a: {url: 'https://h', oauth: {client_id: w, token_url: 'https://h'}}", "has no secret"),
        ("a: {url: 'https://h', oauth: {client_id: w, client_secret: s}}", "token_url"),
        ("a: {url: 'https://h', allow_http: maybe}", "`true` or `false`"),
    ] {
        assert_refused(&format!("mcpServers:\n  files: {{command: x}}\n  {line}"), &[expected]);
    }
}

#[test]
fn bad_agents_are_refused() {
    for (line, expected) in [
        ("  b: {tools: []}", "no way to sign in"),
        ("  b: {tools: [], api_key: short}", "shorter than 16"),
        ("  b: {tools: [], launcher_key: ${A}}", "same as the one on line 3"),
        ("  b: {tools: [], api_key: ${B}, api_key_file: b}", "both `api_key` and `api_key_file`"),
        ("  b: {tools: [files], api_key: ${B}}", "a tool pattern"),
        ("jwt: [{issuer: 'https://h', audience: w, agents: {x: codre}}]", "did you mean `coder`?"),
    ] {
        assert_refused(
            &format!("mcpServers: {{}}\nagents:\n  coder: {{api_key: ${{A}}, tools: []}}\n{line}"),
            &[expected],
        );
    }
}

#[test]
fn credentials_cross_plain_http_only_on_loopback_or_by_choice() {
    let agent = "mcpServers: {}\nagents: {a: {tools: []}}\njwt:\n- audience: w\n  agents: {x: a}\n  ";
    for text in [
        "mcpServers:\n a:\n  headers: {a: b}\n  url: http://HOST".to_owned(),
        "mcpServers:\n a:\n  url: http://HOST/mcp?token=abc".to_owned(),
        "mcpServers:\n a:\n  url: https://h\n  oauth: {client_id: a, client_secret: b, token_url: 'http://HOST'}"
            .to_owned(),
        format!("{agent}issuer: http://HOST"),
        format!("{agent}issuer: plain-name\n  jwks_url: http://HOST"),
    ] {
        assert_refused(&text.replace("HOST", "localhost.example.com"), &["plain HTTP", "allow_http: true"]);
        Site::new().load(format!("{text}\n  allow_http: true")).unwrap();
        for loopback in ["localhost", "127.0.0.2:80", "[::1]"] {
            Site::new().load(text.replace("HOST", loopback)).unwrap();
        }
    }
}

#[test]
fn size_and_expansion_are_bounded() {
    let site = Site::new();
    let refusal = |text: String| site.load(text).unwrap_err().to_string();
    assert!(refusal("#".repeat(9 << 20)).contains("larger than 8"));
    let repeated = format!("mcpServers: {{a: {{command: &a {}, args: [{}]}}}}", "x".repeat(1 << 20), "*a,".repeat(100));
    assert!(refusal(repeated).contains("too large"));
    site.write("large", "x".repeat(1 << 20));
    assert!(refusal(format!("mcpServers: {{}}\nstate_dir: {}", "${file:large}".repeat(100))).contains("more than 64"));
    assert!(refusal(String::new()).contains("no settings"));
}

#[test]
fn a_misplaced_secret_is_not_shown() {
    for line in [
        "agents: {a: {api_kye: SECRET}}",
        "agents: {a: {api_key:SECRET}}",
        "agents: {a: {api_key SECRET}}",
        "agents: {a: {api_key: x,SECRET}}",
        "agents: {a: {api_key: *SECRET}}",
        "agents: {a: {api_key: !SECRET }}",
        "agents: {a: {api_key: \"SECRET}}",
        "agents: {a: {api_key: '${SECRET', tools: []}}",
        "agents: {a: {api_key_file: SECRET, tools: []}}",
        "agents: {a: SECRET}",
        "task_idle: soon # SECRET",
        "public_url: https://me:SECRET@h",
        "public_url: h/?token=SECRET",
    ] {
        let error = Site::new().load(format!("mcpServers: {{}}\n{}", line.replace("SECRET", KEY))).unwrap_err();
        assert!(!format!("{}{error:?}", rendered(&error)).contains(KEY), "{line}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..ProptestConfig::default() })]

    #[test]
    fn no_slip_of_the_hand_shows_a_secret(place: prop::sample::Index, cut in 0..4_usize, typed in "[ \n\t:,'\"{}\\[\\]#*&!|>$aé-]{0,2}") {
        let mut text = "mcpServers:
  a: {command: x, args: [--token, SECRET], env: {A: SECRET}, trust: tool}
  b:
    url: https://h/?key=SECRET
    headers:
      Authorization: Bearer SECRET
    timeout: 1s
agents:
  c:
    tools: [a/*]
    api_key: SECRET
    launcher_key: \"SECRET2\"
".replace("SECRET", "Zq7Zq7Zq7Zq7Zq7Zq7");
        let start = place.index(text.len() - cut);
        text.replace_range(start..start + cut, &typed);
        if let Err(error) = Site::new().load(&text) {
            let report = rendered(&error);
            prop_assert!(!report.contains("Zq7Zq7"), "{text}\n{report}");
        }
    }
}
