//! The `vault` block, and the secrets that are read from there.

use std::{
    cell::{OnceCell, RefCell},
    collections::BTreeMap,
    time::Duration,
};

use warden_model::Secret;

use super::{Reader, address, cluster::TOKEN_FILE};
use crate::{
    document::{self, Located, Text},
    error::{Problem, Span, naming, suggest},
    variables,
    vault::{FETCH, Fields, Login, Vault},
};

const DEFAULT_REFRESH: Duration = Duration::from_mins(5);

/// The block is checked only once a value needs it, so a process that needs no secret needs no way into Vault.
#[derive(Default)]
pub struct Source {
    written: RefCell<Option<Located<document::Vault>>>,
    settings: OnceCell<Vault>,
    /// By path.
    secrets: RefCell<BTreeMap<String, Result<Fields, String>>>,
    used: RefCell<Vec<Secret>>,
}

impl Source {
    pub fn set(&self, written: Option<Located<document::Vault>>) {
        self.written.replace(written);
    }

    /// For a reference at `span`.
    pub fn require(&self, span: Span) -> Result<(), Problem> {
        let is_set = self.written.borrow().is_some();
        is_set.then_some(()).ok_or_else(|| no_vault(span))
    }

    pub fn value(&self, reader: &Reader<'_>, path: &str, field: &str, span: Span) -> Result<Secret, Problem> {
        let (vault, mut secrets) = (self.settings(reader, span)?, self.secrets.borrow_mut());
        let fetch = || FETCH.get().ok_or("this program has no client for Vault")?(vault, path);
        let fields = secrets.entry(path.to_owned()).or_insert_with(fetch).as_ref().map_err(|cause| {
            let help = "check `vault` and the path; in version 2 of the KV engine, a path is `MOUNT/data/NAME`";
            span.problem(format!("cannot read `{path}`: {cause}"), help)
        })?;
        let value = fields.get(field).filter(|value| !value.expose().is_empty()).ok_or_else(|| {
            let message = format!("`{path}` in Vault has no text in the {}", naming("field", field));
            span.problem(message, suggest(field, fields.keys().map(String::as_str).filter(|name| *name != field)))
        })?;
        self.used.borrow_mut().push(value.clone());
        Ok(value.clone())
    }

    /// Every value that has been read, in order.
    pub fn used(&self) -> Vec<Secret> {
        self.used.borrow().clone()
    }

    fn settings(&self, reader: &Reader<'_>, span: Span) -> Result<&Vault, Problem> {
        if let Some(settings) = self.settings.get() {
            return Ok(settings);
        }
        // Taken out meanwhile, as its own values cannot come from Vault.
        let written = self.written.take().ok_or_else(|| no_vault(span))?;
        let settings = read(reader, &written);
        self.set(Some(written));
        settings.map(|settings| self.settings.get_or_init(|| settings))
    }
}

pub fn read(reader: &Reader<'_>, written: &Located<document::Vault>) -> Result<Vault, Problem> {
    let vault = &written.value;
    Ok(Vault {
        url: address::guarded_url(reader, &vault.url, vault.allow_http)?,
        namespace: reader.optional(&vault.namespace, path)?,
        ca_file: reader.optional(&vault.ca_file, Reader::path)?,
        refresh: reader.optional(&vault.refresh, Reader::duration)?.unwrap_or(DEFAULT_REFRESH),
        login: login(reader, vault, written.span)?,
    })
}

/// Tells `reader` of the files that open Vault, without reading them.
pub fn note_files(reader: &Reader<'_>, written: &Located<document::Vault>) {
    let document::Vault { token_file, approle, kubernetes, .. } = &written.value;
    let files = token_file.iter().chain(approle.iter().flat_map(|approle| &approle.secret_id_file));
    files.chain(kubernetes.iter().flat_map(|pod| &pod.token_file)).for_each(|file| drop(reader.secret_path(file)));
    if kubernetes.as_ref().is_some_and(|pod| pod.token_file.is_none()) {
        drop(reader.note_secret_file(TOKEN_FILE, written.span));
    }
}

fn login(reader: &Reader<'_>, vault: &document::Vault, span: Span) -> Result<Login, Problem> {
    let mount = |written, default: &str| reader.optional(written, path).map(|it| it.unwrap_or_else(|| default.into()));
    let content = |file: &Text| reader.file_content(reader.path(file)?, file.span).map(Secret::new);
    match (&vault.token_file, &vault.approle, &vault.kubernetes) {
        (Some(file), None, None) => content(file).map(Login::Token),
        (None, Some(approle), None) => {
            let secret_id = reader.secret("secret_id", &approle.secret_id, &approle.secret_id_file)?;
            let no_secret = || span.problem("`approle` has no secret", "add `secret_id` or `secret_id_file`");
            Ok(Login::AppRole {
                mount: mount(&approle.mount, "approle")?,
                role_id: reader.filled(&approle.role_id)?,
                secret_id: secret_id.ok_or_else(no_secret)?.value,
            })
        }
        (None, None, Some(pod)) => Ok(Login::Kubernetes {
            mount: mount(&pod.mount, "kubernetes")?,
            role: reader.filled(&pod.role)?,
            jwt: match &pod.token_file {
                Some(file) => content(file)?,
                None => Secret::new(reader.file_content(TOKEN_FILE.into(), pod.role.span).map_err(|_| {
                    pod.role.span.problem(format!("there is no token at {TOKEN_FILE}"), "set `token_file` beside this")
                })?),
            },
        }),
        _ => {
            Err(span.problem("`vault` needs one way to sign in", "set one of `token_file`, `approle` and `kubernetes`"))
        }
    }
}

fn path(reader: &Reader<'_>, text: &Text) -> Result<String, Problem> {
    reader.parse(text, "a path in Vault", "write names with `/` between them", |path| {
        let path = path.trim_matches('/');
        variables::is_vault_path(path).then(|| path.to_owned())
    })
}

fn no_vault(span: Span) -> Problem {
    span.problem(
        "this reads from Vault, and there is no `vault` to read from",
        "add `vault`, which cannot itself use Vault",
    )
}
