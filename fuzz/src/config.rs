use std::fs;

use miette::NarratableReportHandler;
use tempfile::TempDir;
use warden_config::Config;

const SECRET: &str = "planted0value1of2each3variable4here";

/// A config loads or is refused alike when saved on Windows, and no error shows a variable's value.
pub fn config(data: &[u8]) {
    // Such a key would have any file on this machine read.
    let Some(text) = str::from_utf8(data).ok().filter(|text| !text.contains("_file")) else { return };
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("warden.yaml");
    let environment = |name: &str| Some(if name == "HOME" { "/nonexistent" } else { SECRET }.to_owned());
    let loads = |text: &str| {
        fs::write(&file, text).unwrap();
        let Err(error) = Config::load(&file, &environment) else { return true };
        let mut report = String::new();
        NarratableReportHandler::new().render_report(&mut report, &error).unwrap();
        assert!(!report.contains(SECRET), "{report}");
        false
    };
    let as_it_is = loads(text);
    if !text.contains(['\r', '\u{feff}']) {
        assert_eq!(loads(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), as_it_is);
    }
}
