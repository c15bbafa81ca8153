//! The paths and hosts that a call's arguments name, whichever argument carries them.

use std::path::{Path, PathBuf};

use serde::Serialize;
use url::{Host, Url};
use warden_model::{LONGEST_PATH, tidy};

use crate::effect::{Argument, Role, command};

/// Of a file or a folder, in bytes.
const LONGEST_NAME: usize = 255;
/// Paths and hosts together.
const MOST_PLACES: usize = 10_000;
const MOST_BYTES: usize = 2 << 20;
const UNKNOWN_HOST: &str = "?";
const PATCH_HEADERS: [&str; 5] =
    ["*** Add File: ", "*** Delete File: ", "*** Move to: ", "*** Update File: ", "+++ b/"];
const WRITING_NOTHING_AT_SOURCE: [&str; 6] = ["attach", "compress", "copy", "send", "share", "upload"];

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Footprint {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reads: Vec<PathBuf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub writes: Vec<PathBuf>,
    /// Of URLs, host arguments and recipients' addresses: lower-case, in Punycode, with no port.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
}

impl Footprint {
    pub(crate) fn of(name: &[String], arguments: &[Argument<'_>], only_reads: bool) -> Self {
        let mut footprint = Self::default();
        let keeps_source = name.iter().any(|word| WRITING_NOTHING_AT_SOURCE.contains(&word.as_str()));
        let is_about_files = name.iter().any(|word| ["directory", "file", "files", "folder"].contains(&word.as_str()));
        let is_patch = name.iter().any(|word| word == "patch");
        for argument in arguments {
            let text = argument.text.trim();
            // A server opens what it takes for a path, however much that looks like something else.
            let is_url = text.contains("://") && !text.contains("..");
            let is_path = argument.role == Role::Path || argument.is_named_path(is_about_files) && !is_url;
            if is_path && !(argument.is_named_file() && is_upload(text)) {
                let is_read = only_reads || argument.is_base() || keeps_source && !argument.is_destination();
                let paths = if is_read { &mut footprint.reads } else { &mut footprint.writes };
                paths.extend(path_of(text));
                if text.contains('\\') || text.len() < argument.text.len() {
                    paths.push(PathBuf::from(&*argument.text));
                }
            }
            match argument.role {
                Role::Address => footprint.hosts.extend(hosts_of(text)),
                Role::Command => command::add_footprint(text, &mut footprint),
                Role::Other if text.contains('@') => {
                    let domains = crate::language::identifiers(text).filter_map(|found| found.rsplit_once('@'));
                    footprint.hosts.extend(domains.filter_map(|(_, domain)| host_of(domain)));
                }
                Role::Path | Role::Content | Role::Id | Role::Other => {}
            }
            if is_patch {
                footprint.writes.extend(text.lines().flat_map(patched_files).take(MOST_PLACES + 1));
            }
            if footprint.has_too_many_paths() {
                break;
            }
        }
        footprint.hosts.sort_unstable();
        footprint.hosts.dedup();
        let base = arguments.iter().find(|argument| argument.is_base() && argument.role == Role::Path);
        if let Some(base) = base.and_then(|base| path_of(&base.text)).filter(|_| footprint.is_within_limits()) {
            let named = footprint
                .reads
                .iter_mut()
                .chain(&mut footprint.writes)
                .filter(|path| **path != base && !path.starts_with("~"));
            named.for_each(|path| *path = base.join(&*path));
        }
        footprint
    }

    /// Makes each path absolute from `base`, and follows it with `resolve`, which gives each place that it may mean.
    pub fn resolve(&mut self, base: &Path, resolve: impl Fn(&Path) -> Option<PathBuf>) {
        for paths in [&mut self.reads, &mut self.writes] {
            let joined = paths.drain(..).map(|path| if path.starts_with("~") { path } else { base.join(path) });
            *paths = joined
                .flat_map(|path| {
                    let tidied = tidy(&path);
                    [
                        resolve(&path),
                        Some(&tidied).filter(|tidied| **tidied != path).and_then(|tidied| resolve(tidied)),
                        Some(tidied),
                    ]
                })
                .flatten()
                .collect();
            paths.sort_unstable();
            paths.dedup();
        }
    }

    /// Resolving more, or longer ones, would take too long.
    pub fn is_within_limits(&self) -> bool {
        let lengths = || self.reads.iter().chain(&self.writes).map(|path| path.as_os_str().len());
        lengths().count() + self.hosts.len() <= MOST_PLACES
            && lengths().all(|length| length <= LONGEST_PATH)
            && lengths().chain(self.hosts.iter().map(String::len)).sum::<usize>() <= MOST_BYTES
    }

    /// It is past its limits for good, so there is no need to add more.
    pub(crate) fn has_too_many_paths(&self) -> bool {
        self.reads.len() + self.writes.len() > MOST_PLACES
    }

    pub fn is_empty(&self) -> bool {
        self.reads.is_empty() && self.writes.is_empty() && self.hosts.is_empty()
    }
}

/// Tools that apply patches accept an indented header, and `diff` puts a time after a tab.
fn patched_files(line: &str) -> impl Iterator<Item = PathBuf> {
    let name = PATCH_HEADERS.iter().find_map(|header| line.trim().strip_prefix(header)).map(str::trim);
    let before_time = name.and_then(|name| Some(name.split_once('\t')?.0));
    name.into_iter().chain(before_time).filter_map(path_of)
}

/// A file's content in base64, which tools take as `file`. It has no `..`, and a name too long for anything to open.
fn is_upload(text: &str) -> bool {
    let data = || text.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")).map_or(text, |parts| parts.1);
    text.len() > LONGEST_PATH
        && !text.contains("..")
        && !text.contains('\0')
        && data().bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=-_\r\n".contains(&byte))
        && data().split('/').any(|name| name.len() > LONGEST_NAME)
}

/// Each host that some parser could take an address to name. One that cannot be read may lead anywhere.
fn hosts_of(address: &str) -> impl Iterator<Item = String> {
    // Browsers end the host at a backslash, and most libraries do not.
    let literal = address.contains('\\').then(|| address.replace('\\', "%5C"));
    let unknown = address.contains("://").then_some(UNKNOWN_HOST);
    let readings = [Some(host_of(address)), literal.as_deref().map(host_of)].into_iter().flatten();
    readings.filter_map(move |host| host.or(unknown.map(str::to_owned)))
}

/// The host of a URL, which may lack its scheme.
pub(crate) fn host_of(url: &str) -> Option<String> {
    let parsed = Url::parse(url).ok().filter(Url::has_host).or_else(|| Url::parse(&format!("https://{url}")).ok())?;
    // Only the web's own schemes have their hosts put in one form.
    let host = Host::parse(parsed.host_str()?).ok()?.to_string();
    Some(host.trim_matches(['[', ']']).trim_end_matches('.').to_owned())
}

pub(crate) fn path_of(text: &str) -> Option<PathBuf> {
    match text.get(..5) {
        Some(scheme) if scheme.eq_ignore_ascii_case("file:") => Url::parse(text).ok()?.to_file_path().ok(),
        _ => (!text.is_empty()).then(|| text.replace('\\', "/").into()),
    }
}
