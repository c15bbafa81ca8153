//! Tells the credentials among what servers are given from their plain settings, such as a region or a folder.

use percent_encoding::percent_decode_str;
use warden_model::Secret;
use warden_scan::shapes::names_secret;

use crate::{Process, Remote};

/// A word this long that mixes capitals, small letters and digits is a key, whatever it is called.
const SHORTEST_NAMELESS: usize = 16;
const SHORTEST_IN_URL: usize = 16;

impl Process {
    pub fn credentials(&self) -> Vec<Secret> {
        let in_env = self.env.iter().flat_map(|(name, value)| in_value(name, value.expose()));
        in_env.chain(in_arguments(&self.args)).chain(self.args_from_files.iter().cloned()).collect()
    }
}

impl Remote {
    pub fn credentials(&self) -> Vec<Secret> {
        let in_headers = self.headers.iter().flat_map(|(name, value)| in_header(name, value.expose()));
        let client = self.oauth.iter().map(|oauth| oauth.client_secret.clone());
        in_headers.chain(in_url(self.url.as_str())).chain(client).collect()
    }
}

pub fn in_header(name: &str, value: &str) -> Vec<Secret> {
    in_value(name, without_scheme(value))
}

/// A header's token, without `Bearer` or the like in front.
pub fn without_scheme(value: &str) -> &str {
    let is_scheme_and_token = |(scheme, token): &(&str, &str)| !scheme.contains('=') && !token.contains(' ');
    let parts = value.split_once(' ').map(|(scheme, token)| (scheme, token.trim()));
    parts.filter(is_scheme_and_token).map_or(value, |(_, token)| token)
}

pub fn in_url(url: &str) -> Vec<Secret> {
    long_parts(url).chain([("url", url)]).flat_map(|(name, part)| in_value(name, part)).collect()
}

/// Some servers take their token in the URL. Each part comes with the name that its form suggests.
pub fn long_parts(url: &str) -> impl Iterator<Item = (&str, &str)> {
    let name = |part: &str| if part.contains(char::is_numeric) && !part.contains('.') { "token" } else { "path" };
    let parts = url.split_once("://").map_or(url, |(_, rest)| rest).split(['/', '?', '&', '=']).skip(1);
    parts.filter(|part| part.len() >= SHORTEST_IN_URL).map(move |part| (name(part), part))
}

/// As in `--token=VALUE` and `--token VALUE`.
pub(crate) fn in_arguments(args: &[String]) -> Vec<Secret> {
    let (mut found, mut flag) = (Vec::new(), "");
    for arg in args {
        let is_flag = arg.starts_with('-');
        let (name, value) =
            if is_flag { arg.split_once('=').unwrap_or(("", arg.as_str())) } else { (flag, arg.as_str()) };
        found.extend(in_value(name, value));
        flag = if is_flag && name.is_empty() { arg.as_str() } else { "" };
    }
    found
}

/// The value, or a part of it such as a URL's password or parameter. Each as it is written, and percent-decoded.
pub(crate) fn in_value(name: &str, value: &str) -> Vec<Secret> {
    let line = format!("{name}={value}");
    let shaped = warden_scan::sensitive(&line).into_iter().filter(|found| found.kind.is_secret());
    let parameters = value.split(['?', '&']).skip(1).filter_map(|pair| pair.split_once('='));
    let whole = parameters.chain([(name, value)]).filter(|(name, value)| is_credential(name, value));
    let found = shaped.map(|found| &line[found.range]).chain(whole.map(|(_, value)| value));
    found
        .flat_map(|it| [Secret::new(it), Secret::new(percent_decode_str(it).decode_utf8_lossy().into_owned())])
        .collect()
}

fn is_credential(name: &str, value: &str) -> bool {
    // `SORT_KEY` names a column.
    let is_named = names_secret(name) || name.to_ascii_lowercase().ends_with("key") && value.contains(char::is_numeric);
    let is_place = value.contains("://") || ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start));
    !is_place && (is_named || value.split(|letter: char| !letter.is_alphanumeric()).any(looks_issued))
}

fn looks_issued(word: &str) -> bool {
    let classes = [char::is_uppercase, char::is_lowercase, char::is_numeric];
    word.len() >= SHORTEST_NAMELESS && classes.into_iter().all(|class| word.contains(class))
}
