//! Who answers held calls, and how they hear of them.

use warden_registry::Reviewers;

use super::{Reader, address, reader::by_name};
use crate::{
    Webhook,
    document::{self, Entries, Text},
    error::Problem,
};

const LONGEST_NAME: usize = 64;
const SHORTEST_SECRET: usize = 24;

/// Fit to name a reviewer, a producer or a member of a registry.
pub fn is_plain_name(name: &str) -> bool {
    (1..=LONGEST_NAME).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.@".contains(&byte))
}

pub fn reviewers(reader: &Reader<'_>, written: &Entries<Text>) -> Result<Reviewers, Problem> {
    by_name(written, |name, key| {
        if !is_plain_name(&name.value) {
            return Err(name.span.problem("not a reviewer's name", "use up to 64 letters, digits and `-_.@`"));
        }
        // Not shown, in case the passphrase was typed in its place.
        let unfit = |_| key.span.problem("not a reviewer's key", "paste what `warden reviewer keygen NAME` printed");
        Ok((name.value.to_string(), reader.string(key)?.trim().parse().map_err(unfit)?))
    })
}

pub fn webhook(reader: &Reader<'_>, written: &document::Webhook) -> Result<Webhook, Problem> {
    let help = "set `secret` or `secret_file` to the output of `openssl rand -hex 24`";
    let secret = reader.secret("secret", &written.secret, &written.secret_file)?;
    let secret =
        secret.ok_or_else(|| written.url.span.problem("this webhook has no secret to be signed with", help))?;
    if secret.value.expose().len() < SHORTEST_SECRET {
        return Err(secret.span.problem(format!("this secret is shorter than {SHORTEST_SECRET} characters"), help));
    }
    Ok(Webhook {
        url: address::guarded_url(reader, &written.url, written.allow_http)?,
        secret: secret.value,
        ca_file: reader.optional(&written.ca_file, Reader::path)?,
    })
}
