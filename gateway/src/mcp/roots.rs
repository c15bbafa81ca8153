//! A client's roots can narrow where a process works, and never widen it.
//!
//! Some servers let roots replace the folders on their command line.

use std::{
    borrow::Cow,
    path::{Path, PathBuf},
};

use url::Url;
use warden_config::Transport;
use warden_model::{
    Sandbox,
    json::{Json, quoted},
};
use warden_wire::{bridge, envelope};

/// The folders that the config gives a server. None if it sets no bounds, as for a remote one.
pub struct RootCeiling(Option<Vec<PathBuf>>);

impl RootCeiling {
    pub fn of(transport: &Transport, folder: &Path) -> Self {
        let Transport::Process(process) = transport else { return Self(None) };
        let existing = |paths: Vec<PathBuf>| {
            paths.iter().filter_map(|path| path.canonicalize().ok()).filter(|path| path.is_dir()).collect::<Vec<_>>()
        };
        let named = existing(
            process.args.iter().filter(|argument| !argument.is_empty()).map(|argument| folder.join(argument)).collect(),
        );
        Self(match &process.sandbox {
            _ if !named.is_empty() => Some(named),
            Sandbox::Confined(allowlist) => Some(existing(
                [&allowlist.write[..], &allowlist.read, &allowlist.ceiling.write, &allowlist.ceiling.read].concat(),
            )),
            Sandbox::None => None,
        })
    }

    /// A client's answer to any question, with its `roots`, if it has some, cut to the ceiling.
    pub fn narrow<'a>(&self, answer: Json<'a>) -> Cow<'a, str> {
        let Some(ceiling) = &self.0 else { return answer.raw().into() };
        let Some((key, roots)) = answer.entries().find(|(key, _)| key.to_uppercase() == "ROOTS") else {
            return answer.raw().into();
        };
        let mut within = Vec::new();
        for root in roots.items() {
            let Some(path) = root
                .get("uri")
                .and_then(|uri| Url::parse(&uri.as_str()?).ok()?.to_file_path().ok()?.canonicalize().ok())
            else {
                continue;
            };
            let overlaps = ceiling.iter().filter_map(|granted| {
                if path.starts_with(granted) { Some(&path) } else { granted.starts_with(&path).then_some(granted) }
            });
            for uri in overlaps.filter_map(|path| Url::from_file_path(path).ok()) {
                within.push(bridge::edited(
                    None,
                    &[("uri", Some(&quoted(uri.as_str()))), ("name", root.get("name").map(Json::raw))],
                ));
            }
        }
        within.dedup();
        bridge::edited(None, &[(&key, Some(&envelope::array(within)))]).into()
    }
}

#[cfg(test)]
mod tests {
    use warden_model::json::Document;

    use super::*;

    #[test]
    fn roots_are_cut_to_the_ceiling() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        for folder in ["work/src", "private"] {
            std::fs::create_dir_all(top.join(folder)).unwrap();
        }
        std::os::unix::fs::symlink(top.join("private"), top.join("work/link")).unwrap();
        let narrow = |ceiling: &RootCeiling, root: &str| {
            let answer =
                Document::parse(format!(r#"{{"roots":[{{"uri":"file://{}/{root}"}}]}}"#, top.display())).unwrap();
            ceiling.narrow(answer.root()).replace(&top.display().to_string(), "")
        };
        let ceiling = RootCeiling(Some(vec![top.join("work")]));
        assert_eq!(narrow(&ceiling, "work/src"), r#"{"roots":[{"uri":"file:///work/src"}]}"#);
        assert_eq!(narrow(&ceiling, ""), r#"{"roots":[{"uri":"file:///work"}]}"#);
        for outside in ["private", "work/../private", "work/%2e%2e/private", "work/link"] {
            assert_eq!(narrow(&ceiling, outside), r#"{"roots":[]}"#, "{outside}");
        }
        assert!(narrow(&RootCeiling(None), "private").contains("private"));
    }
}
