use std::path::Path;

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};
use warden_model::{Ceiling, Network, json::Document};

use super::*;

const SCHEMA: &str = r#"{"properties":{"folder":{"default":"notes"}}}"#;

/// `kind` is `read`, `write`, `exec` or `network`.
fn grant(kind: &str, template: &str, arguments: Value) -> Result<Value, String> {
    let ceiling = Ceiling {
        read: vec!["/docs".into()],
        write: vec!["/work".into()],
        exec: vec!["/usr/bin/jq".into()],
        network: ["*.example.com:443", "*:80", "[::1]:8080"].map(|text| text.parse().unwrap()).into(),
    };
    let network = Network::Only(vec!["open.test:443".parse().unwrap()]);
    let sandbox = Arc::new(Allowlist { read: vec!["/open".into()], network, ceiling, ..Allowlist::default() });
    let mut templates = Templates { base: "/work".into(), ..Templates::default() };
    let template = template.parse().unwrap();
    match [Access::Read, Access::Write, Access::Execute].into_iter().find(|access| access.to_string() == kind) {
        Some(access) => templates.files.push((access, template)),
        None => templates.network.push(template),
    }
    let (arguments, schema) = (Document::parse(arguments.to_string()).unwrap(), Document::parse(SCHEMA).unwrap());
    let grant = Reach { templates, sandbox }.grant(Arguments::new(arguments.root(), schema.root()));
    let grant = grant.map_err(|fault| fault.finding("s").reason)?;
    let paths = grant.files().map(|(path, _)| path.display().to_string());
    Ok(paths.chain(grant.network.iter().map(Endpoint::to_string)).collect())
}

#[test]
fn arguments_give_what_they_name() {
    for (kind, template, arguments, expected) in [
        ("read", "{p}", json!({"p": "/docs/a/./b/../c/"}), json!(["/docs/a/c"])),
        ("read", "{p}", json!({"p": ["a", "../docs", "a", "/open/b", "~a"]}), json!(["/work/a", "/docs", "/work/~a"])),
        ("read", "{p.q}", json!({"p": [{"q": "a"}, {}, {"q": ["b"]}]}), json!(["/work/a", "/work/b"])),
        ("read", "{p}", json!({}), json!([])),
        ("read", "{folder}", json!({}), json!(["/work/notes"])),
        ("read", "{folder}", json!({"folder": null}), json!([])),
        ("read", "/docs/{p}.md", json!({"p": "/a"}), json!(["/docs/a.md"])),
        ("read", "{p}/...", json!({"p": "/docs/a/b/c"}), json!(["/docs"])),
        ("write", "{p}/..", json!({"p": ["/work/a/b", "/work"]}), json!(["/work/a", "/work"])),
        ("exec", "{p}", json!({"p": "jq"}), json!(["/usr/bin/jq"])),
        ("network", "{u}", json!({"u": "HTTPS://A.example.com./x@y\\z?é"}), json!(["a.example.com:443"])),
        ("network", "{u}", json!({"u": ["http://[0::1]:8080", "b.test:80"]}), json!(["[::1]:8080", "b.test:80"])),
        ("network", "{u}", json!({"u": ["https://open.test", "data:,http://a"]}), json!([])),
        ("network", "{h}:{p}", json!({"h": "b.test", "p": 80}), json!(["b.test:80"])),
    ] {
        assert_eq!(grant(kind, template, arguments.clone()), Ok(expected), "{template} {arguments}");
    }
}

#[test]
fn a_refusal_says_what_would_allow_the_call() {
    for (kind, template, value, expected) in [
        ("read", "{p}", json!("/docs/../etc"), r#""/etc" to `mcpServers.s.sandbox.read_ceiling`"#),
        ("read", "{p}", json!("/docs-private"), "read_ceiling"),
        ("read", "{p}", json!("/"), "read_ceiling"),
        ("write", "{p}/..", json!("/docs/a"), r#""/docs" to `mcpServers.s.sandbox.write_ceiling`"#),
        ("write", "{p}", json!("/open/a"), "write_ceiling"),
        ("exec", "{p}", json!("/work/a"), "exec_ceiling"),
        ("exec", "{p}", json!("sh"), "give the full path"),
        ("read", "{p}", json!("~/a"), "give the full path"),
        ("read", "{p}", json!("a\0"), "not a path"),
        ("read", "{p}", json!({"a": 1}), "a path or a host is expected"),
        ("read", "/work/a/{p}", json!("../b"), "leaves the folder"),
        ("read", "/work/a/{p}.", json!("."), "leaves the folder"),
        ("read", "/work/a/{p}{p}/b", json!("."), "leaves the folder"),
        ("read", "{p}", json!(vec!["a"; 257]), "256 paths"),
        ("read", "{p}/{p}", json!(vec!["a"; 17]), "256 paths"),
        ("read", "{p}", json!(vec!["a".repeat(4000); 9]), "32 KiB"),
        ("network", "{p}", json!("https://b.test"), r#""b.test:443" to `mcpServers.s.sandbox.network_ceiling`"#),
        ("network", "{p}", json!("http://10.0.0.1/"), "network_ceiling"),
        ("network", "{p}", json!("http://[::ffff:127.0.0.1]/"), "\"127.0.0.1:80\""),
        ("network", "{p}.example.com:443", json!("http://b.test/"), "is not a URL"),
    ] {
        let refusal = grant(kind, template, json!({"p": value})).unwrap_err();
        assert!(refusal.contains(expected), "{refusal}");
    }
}

#[test]
fn a_url_that_parsers_disagree_on_is_refused() {
    let urls = r"http://a.test\@b.test http://a.test@b.test http:a.test http:///a.test http://a%2etest http://faß.test
        http://2130706433 http://0x7f.1 http://010.0.0.1 127.1:80 http://a.test:0 http://a.test:80:80 //a.test a.test
        file:///etc/passwd git://a.test http://a..test";
    for url in urls.split_whitespace().chain([" http://a.test", "http://a\t.test", "ht\ntp://a.test"]) {
        let refusal = grant("network", "{u}", json!({"u": url})).unwrap_err();
        assert!(!refusal.contains("ceiling") && !refusal.contains(['\n', '\t']), "{refusal}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn a_granted_host_is_the_one_that_a_browser_would_reach(rest in r"(a|B|1|0x|\.|\.|:|80|@|\\|/|#|%41|\t|。){1,8}") {
        let url = format!("http://{rest}");
        if let Ok(granted) = grant("network", "{u}", json!({"u": url})) {
            let parsed = url::Url::parse(&url).unwrap();
            prop_assert_eq!(granted, json!([format!("{}:80", parsed.host_str().unwrap().trim_end_matches('.'))]));
        }
    }

    #[test]
    fn no_path_leaves_the_ceiling(path in r"(/|/|\.\.|\.|work|docs|a){0,10}") {
        for granted in grant("write", "{p}/..", json!({"p": path})).iter().flat_map(|all| all.as_array().unwrap()) {
            let granted = Path::new(granted.as_str().unwrap());
            prop_assert!(granted.starts_with("/work") && granted.iter().all(|step| step != ".."));
        }
    }
}
