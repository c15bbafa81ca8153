//! Needs nginx.
#![cfg(test)]

use std::{
    env,
    process::{Command, Output},
};

fn bench(flags: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_warden-bench"));
    command.env("PATH", env::var("PATH").unwrap() + ":/usr/sbin");
    command.args(["--rounds", "1", "--round-ms", "100"]).args(flags.split(' ')).output().unwrap()
}

#[test]
fn measures_nginx_and_a_direct_connection_in_both_eras() {
    let output = bench("--targets direct,nginx --tables calls,large,latency");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report = String::from_utf8(output.stdout).unwrap();
    for era in ["2026-07-28", "2025-11-25"] {
        for target in ["Direct", "nginx"] {
            assert_eq!(report.matches(&format!("| {era} | {target} |")).count(), 3, "{report}");
        }
    }
    assert_eq!(report.matches(" MB |").count(), 4, "{report}");
}

#[test]
fn measures_decisions_under_many_policies() {
    let output = bench("--targets direct --tables policy");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(String::from_utf8(output.stdout).unwrap().matches(" µs |").count(), 6);
}

#[test]
fn a_gateway_that_fails_ends_the_run() {
    for (binary, message) in [("/bin/false", "`warden pin --yes` failed"), ("/bin/true", "did not become ready")] {
        let output = bench(&format!("--tables calls --targets warden --warden {binary}"));
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains(message), "{output:?}");
    }
}
