//! The schema and the manual stay true to the code.

use std::{env, fs};

use crate::site::Site;

const MANUAL: &str = include_str!("../../../docs/configuration.md");

#[test]
fn the_published_schema_is_current() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/warden.schema.json");
    if env::var_os("UPDATE_SCHEMA").is_some() {
        fs::write(file, warden_config::json_schema()).unwrap();
    }
    assert!(fs::read_to_string(file).unwrap() == warden_config::json_schema(), "run this test with UPDATE_SCHEMA=1");
}

#[test]
fn every_example_in_the_manual_loads() {
    let site = Site::new();
    site.write("secrets/tickets", "token");
    site.write("secrets/billing", "secret");
    let examples: Vec<_> = MANUAL.split("```yaml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    assert!(!examples.is_empty());
    for example in examples {
        site.load(example).unwrap_or_else(|error| panic!("{error}\n{example}"));
    }
}

#[test]
fn the_manual_names_every_key() {
    let schema: serde_json::Value = serde_json::from_str(&warden_config::json_schema()).unwrap();
    let types = schema["definitions"].as_object().unwrap().values().chain([&schema]);
    for key in types.filter_map(|schema| schema["properties"].as_object()).flat_map(|keys| keys.keys()) {
        assert!(["`", "."].iter().any(|before| MANUAL.contains(&format!("{before}{key}"))), "{key}");
    }
}
