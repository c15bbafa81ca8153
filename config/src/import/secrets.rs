//! Moves what may be secret out of a server's settings. A wrong guess that a value is secret costs only a file.

use std::path::{Path, PathBuf};

use warden_model::Secret;

use super::{
    entry::{Server, Target},
    template::{Piece, Template},
};
use crate::load;
use crate::secret_names::is_secret_name;

const SHORTEST_TOKEN: usize = 16;
const LONGEST_SETTING: usize = 12;

struct Mover<'a> {
    folder: &'a Path,
    server: &'a str,
    moved: Vec<(PathBuf, Secret)>,
    notes: &'a mut Vec<String>,
}

/// Puts references to files in place of the secrets, and gives those files' contents.
pub fn move_out(server: &mut Server, name: &str, folder: &Path, notes: &mut Vec<String>) -> Vec<(PathBuf, Secret)> {
    let mut mover = Mover { folder, server: name, moved: Vec::new(), notes };
    for (name, value) in &mut server.values {
        mover.sift(name, value, |text| !is_path(text) && (is_secret_name(name) || !is_setting(text)));
    }
    match &mut server.target {
        Target::Remote { url } => mover.sift("url", url, looks_secret),
        Target::Process { args, .. } => {
            let mut follows_secret_flag = false;
            for arg in args {
                let is_secret_flag =
                    arg.start().starts_with('-') && !arg.start().contains('=') && is_secret_name(arg.start());
                mover.sift("arg", arg, |text| {
                    !is_path(text) && ((follows_secret_flag && !text.starts_with("--")) || looks_secret(text))
                });
                follows_secret_flag = is_secret_flag;
            }
        }
    }
    mover.moved
}

impl Mover<'_> {
    /// `is_secret` judges a whole value. Text between variables is mostly a frame, such as `Bearer `.
    fn sift(&mut self, label: &str, value: &mut Template, is_secret: impl Fn(&str) -> bool) {
        let is_whole = value.0.len() == 1;
        let mut pieces = Vec::new();
        for mut piece in std::mem::take(&mut value.0) {
            match &mut piece {
                Piece::Text(text) if text.trim().is_empty() => {}
                Piece::Text(text) if (is_whole && is_secret(text)) || (!is_whole && looks_secret(text)) => {
                    let label: String =
                        label.chars().filter(|&c| load::is_name_character(c)).take(load::LONGEST_NAME).collect();
                    let file = self.folder.join(format!("{}.{}.{label}", self.server, self.moved.len() + 1));
                    // Reading the file would drop the spaces round it.
                    let (before, after) = text.split_once(text.trim()).unwrap_or_default();
                    self.moved.push((file.clone(), Secret::new(text.trim())));
                    pieces.extend([Piece::Text(before.to_owned()), Piece::File(file)]);
                    *text = after.to_owned();
                }
                Piece::Variable { name, default } => {
                    let dropped = default.take_if(|text| !text.is_empty() && (is_secret_name(name) || is_secret(text)));
                    self.notes
                        .extend(dropped.map(|_| format!("the default of `{name}` is dropped, as it may be a secret")));
                }
                _ => {}
            }
            pieces.push(piece);
        }
        *value = pieces.into_iter().collect();
    }
}

/// Such as `debug`, `8080` or `us-east-1`.
fn is_setting(text: &str) -> bool {
    text.len() <= LONGEST_SETTING && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_./".contains(&b))
}

/// A token in Base64 can start with a slash too.
fn is_path(text: &str) -> bool {
    text.starts_with('/') && Path::new(text).ancestors().any(|folder| folder.parent().is_some() && folder.exists())
}

fn looks_secret(text: &str) -> bool {
    let is_token = |run: &str| run.len() >= SHORTEST_TOKEN && !run.bytes().all(|b| b.is_ascii_lowercase());
    let is_uuid = |run: &str| run.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    let has_password =
        text.split_once("://").is_some_and(|(_, rest)| rest.split('/').next().is_some_and(|host| host.contains('@')));
    // As in `--token=x`, `?apiKey=x`, `Authorization: x` and `{"key": "x"}`.
    let names_secret = text.split(['?', '&', ';', ',']).any(|pair| {
        pair.rsplit_once(['=', ':']).is_some_and(|(name, value)| {
            is_secret_name(name) && !value.starts_with("//") && !matches!(value.trim(), "" | "Bearer")
        })
    });
    has_password
        || names_secret
        || text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_token)
        || text.split(|c: char| !c.is_ascii_hexdigit() && c != '-').any(is_uuid)
}
