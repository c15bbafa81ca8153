//! The user's registry, proxy and certificate settings: all that a package manager gets of their files and variables.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use crate::{Error, site::Site};

/// Variables are matched in either case, and a final `*` stands for any ending.
const NETWORK_VARIABLES: [&str; 10] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
];
/// A setting with one of these in its name can name a file that must be read.
const FILE_SETTINGS: [&str; 10] =
    ["cert", "cafile", "cainfo", "bundle", "keyfile", "links", "constraint", "index", "netrc", "nodedir"];

#[derive(Clone, Default)]
pub struct Settings {
    pub env: BTreeMap<String, String>,
    pub files: Vec<PathBuf>,
}

impl Settings {
    /// Takes the network's variables, and those that match `patterns`.
    pub fn from_environment(site: &Site<'_>, patterns: &[&str]) -> Result<Self, Error> {
        let mut settings = Self::default();
        for (name, value) in site.host.environment {
            let upper = name.to_ascii_uppercase();
            let matches = |it: &&str| it.strip_suffix('*').map_or(upper == *it, |start| upper.starts_with(start));
            if NETWORK_VARIABLES.iter().chain(patterns).any(matches) {
                settings.set(site, name, value)?;
            }
        }
        Ok(settings)
    }

    pub fn set(&mut self, site: &Site<'_>, name: &str, value: &str) -> Result<(), Error> {
        self.env.insert(name.into(), value.into());
        self.add_references(site, name, value)
    }

    /// Lets the steps read a config file, and what it refers to.
    pub fn add_file(&mut self, site: &Site<'_>, path: &Path) -> Result<(), Error> {
        self.files.push(path.into());
        entries(path).iter().try_for_each(|(key, value)| self.add_references(site, key, value))
    }

    /// The same for one of the user's, which also appears at `in_home` in the steps' home.
    pub fn add_user_file(&mut self, site: &Site<'_>, in_home: &str) -> Result<(), Error> {
        let in_config = in_home.strip_prefix(".config/").zip(site.host.path_in("XDG_CONFIG_HOME"));
        let path = in_config.map(|(rest, config)| config.join(rest));
        let path = path.or_else(|| Some(site.host.path_in("HOME")?.join(in_home)));
        let link = site.scratch().join(in_home);
        let Some(path) = path.filter(|path| path.exists() && !link.exists()) else { return Ok(()) };
        link.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| symlink(&path, &link))
            .map_err(Error::at(&link))?;
        self.add_file(site, &path)
    }

    fn add_references(&mut self, site: &Site<'_>, key: &str, value: &str) -> Result<(), Error> {
        for name in value.split("${").skip(1).filter_map(|rest| rest.split(['}', '?']).next()) {
            self.env.extend(site.host.environment.get(name).map(|value| (name.into(), value.clone())));
        }
        if !FILE_SETTINGS.iter().any(|word| key.to_ascii_lowercase().contains(word)) {
            return Ok(());
        }
        // The whole value may be one path with spaces in it, or a list.
        for word in value.split(|c: char| c.is_whitespace() || "\"',:[]".contains(c)).chain([value]) {
            match word.strip_prefix("~/") {
                Some(in_home) => self.add_user_file(site, in_home)?,
                None if word.starts_with('/') && !word.starts_with("//") => self.files.push(word.into()),
                None => self.files.extend(word.strip_prefix("///").map(|file_url| Path::new("/").join(file_url))),
            }
        }
        Ok(())
    }
}

/// The `key = value` lines of an INI or TOML file, if it can be read. An indented line continues the one before.
pub fn entries(path: &Path) -> Vec<(String, String)> {
    let mut entries: Vec<(String, String)> = Vec::new();
    // As npm reads it. A `registry` that went unread would have the public one used in its place.
    let bytes = fs::read(path).unwrap_or_default();
    let content = String::from_utf8_lossy(&bytes);
    for line in content.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim_start().starts_with(['#', ';']))
    {
        if let Some((key, value)) = line.split_once('=') {
            entries.push((key.trim().into(), value.trim().trim_matches(['"', '\'']).into()));
        } else if let Some((_, value)) = entries.last_mut().filter(|_| line.starts_with([' ', '\t'])) {
            value.push_str(line);
        }
    }
    entries
}

#[test]
fn a_byte_order_mark_or_a_stray_byte_hides_no_setting() -> std::io::Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, b"\xef\xbb\xbfregistry=https://npm.example.com\r\n; caf\xe9\r\n")?;
    assert_eq!(entries(file.path()), [("registry".into(), "https://npm.example.com".into())]);
    Ok(())
}
