//! Reads single values: their variables, and then their form.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    io,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use bytesize::ByteSize;
use serde::de::{DeserializeOwned, value::StrDeserializer};
use warden_model::Secret;

use super::{Environment, vault};
use crate::{
    document::{Choice, Entries, Located, Text, Written},
    error::{Problem, Span, naming, suggest},
    variables::{self, Part},
    vault::{Leased, Piece},
};

const LONGEST_DURATION: Duration = Duration::from_hours(10 * 366 * 24);
const MOST_EXPANDED: ByteSize = ByteSize::mib(64);

pub struct Reader<'a> {
    /// Absolute.
    pub file: &'a Path,
    pub environment: Environment<'a>,
    pub vault: vault::Source,
    read_secret: &'a dyn Fn(&Path) -> io::Result<String>,
    secret_files: RefCell<BTreeSet<PathBuf>>,
    expanded_bytes: Cell<u64>,
}

impl<'a> Reader<'a> {
    pub fn new(
        file: &'a Path,
        environment: Environment<'a>,
        read_secret: &'a dyn Fn(&Path) -> io::Result<String>,
    ) -> Self {
        Self {
            file,
            environment,
            vault: Default::default(),
            read_secret,
            secret_files: RefCell::default(),
            expanded_bytes: Cell::default(),
        }
    }

    pub fn secret_files(&self) -> Vec<PathBuf> {
        self.secret_files.borrow().iter().cloned().collect()
    }

    pub fn optional<T, U>(
        &self,
        written: &Option<T>,
        read: impl FnOnce(&Self, &T) -> Result<U, Problem>,
    ) -> Result<Option<U>, Problem> {
        written.as_ref().map(|value| read(self, value)).transpose()
    }

    pub fn each<T, U>(&self, written: &[T], read: impl Fn(&Self, &T) -> Result<U, Problem>) -> Result<Vec<U>, Problem> {
        written.iter().map(|value| read(self, value)).collect()
    }

    /// May be empty.
    pub fn string(&self, text: &Text) -> Result<String, Problem> {
        self.expand(&text.value, text.span)
    }

    pub fn filled(&self, text: &Text) -> Result<String, Problem> {
        let string = self.string(text)?;
        if string.is_empty() { Err(text.span.problem("this is empty", "give it a value").shown()) } else { Ok(string) }
    }

    /// For a value that is no secret.
    pub fn parse<T>(
        &self,
        text: &Text,
        what: &str,
        help: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T, Problem> {
        parse(&self.string(text)?).ok_or_else(|| text.span.problem(format!("expected {what}"), help).shown())
    }

    /// A number that may be left out. `noun` is such as "a score", and `example` is one that is in range.
    pub fn within<T: FromStr + PartialOrd + Display>(
        &self,
        written: &Option<Text>,
        noun: &str,
        range: RangeInclusive<T>,
        example: T,
    ) -> Result<Option<T>, Problem> {
        self.optional(written, |reader, text| {
            let what = format!("{noun} from {} to {}", range.start(), range.end());
            let parse = |text: &str| text.parse().ok().filter(|number| range.contains(number));
            reader.parse(text, &what, &format!("write it as in `{example}`"), parse)
        })
    }

    pub fn duration(&self, text: &Text) -> Result<Duration, Problem> {
        self.parse(
            text,
            "a time above zero and up to ten years",
            "give its unit, as in `30s`, `10m`, `24h` or `7d`",
            |text| humantime::parse_duration(text).ok().filter(|time| !time.is_zero() && *time <= LONGEST_DURATION),
        )
    }

    pub fn size(&self, text: &Text) -> Result<usize, Problem> {
        self.parse(text, "a size from 1kB to 1GiB", "give its unit, as in `512KiB` or `32MiB`", |text| {
            let size = text.parse().ok().filter(|size| (ByteSize::kb(1)..=ByteSize::gib(1)).contains(size))?;
            size.0.try_into().ok()
        })
    }

    pub fn choice<T: DeserializeOwned>(&self, written: &Option<Choice<T>>) -> Result<Option<T>, Problem> {
        self.optional(written, |reader, choice| reader.variant(&choice.value.0, choice.span))
    }

    pub fn variant<T: DeserializeOwned>(&self, written: &Written, span: Span) -> Result<T, Problem> {
        let word = self.expand(written, span)?;
        T::deserialize(StrDeserializer::new(&word)).map_err(|error| {
            let known =
                if let serde_saphyr::Error::SerdeUnknownVariant { expected, .. } = error { expected } else { vec![] };
            span.problem(naming("unknown value", written), suggest(&word, known)).shown()
        })
    }

    pub fn path(&self, text: &Text) -> Result<PathBuf, Problem> {
        self.resolve(&self.filled(text)?, text.span)
    }

    /// A bare name stays bare, to be found on `PATH`.
    pub fn program(&self, text: &Text) -> Result<PathBuf, Problem> {
        let name = self.filled(text)?;
        if name.contains('/') || matches!(&*name, "~" | "." | "..") {
            self.resolve(&name, text.span)
        } else {
            Ok(name.into())
        }
    }

    /// The path of a secret that is read later.
    pub fn secret_path(&self, text: &Text) -> Result<PathBuf, Problem> {
        let path = self.path(text)?;
        self.secret_files.borrow_mut().insert(path.clone());
        Ok(path)
    }

    pub fn note_secret_file(&self, path: &str, span: Span) -> Result<(), Problem> {
        let path = self.resolve(path, span)?;
        self.secret_files.borrow_mut().insert(path);
        Ok(())
    }

    /// What stands for each `${file:…}` in a text that has been read.
    pub fn files_in(&self, text: &Text) -> Vec<Secret> {
        let content = |part: Part<'_>| match part {
            Part::File(path) => self.file_content(self.resolve(path, text.span).ok()?, text.span).ok(),
            _ => None,
        };
        variables::parse(&text.value).into_iter().flatten().filter_map(content).map(Secret::new).collect()
    }

    /// The secret under `key` or in the file under `KEY_file`.
    pub fn secret(
        &self,
        key: &str,
        inline: &Option<Text>,
        file: &Option<Text>,
    ) -> Result<Option<Located<Secret>>, Problem> {
        let (span, value) = match (inline, file) {
            (None, None) => return Ok(None),
            (Some(text), None) => (text.span, self.filled(text)?),
            (None, Some(text)) => (text.span, self.file_content(self.path(text)?, text.span)?),
            (Some(_), Some(text)) => {
                return Err(text.span.problem(format!("both `{key}` and `{key}_file` are set"), "keep one of the two"));
            }
        };
        Ok(Some(Located { span, value: Secret::new(value) }))
    }

    /// Joins a mapping of values with a mapping of files. `check` is given each entry, and returns its name.
    /// Leases are left out of the values, and [`Self::leased`] has them.
    pub fn secrets(
        &self,
        inline: &Option<Located<Entries<Text>>>,
        files: &Option<Located<Entries<Text>>>,
        check: impl Fn(&Text, &str) -> Result<String, Problem>,
    ) -> Result<BTreeMap<String, Secret>, Problem> {
        let read = |text: &Text| self.pieces(&text.value, text.span).map(|pieces| without_leases(&pieces));
        let inline = inline.iter().flat_map(|entries| &entries.value).map(|(name, text)| (name, read(text)));
        let files = files.iter().flat_map(|entries| &entries.value);
        let files =
            files.map(|(name, text)| (name, self.path(text).and_then(|path| self.file_content(path, text.span))));
        by_name(inline.chain(files), |name, value| {
            let value = value?;
            Ok((check(name, &value)?, Secret::new(value)))
        })
    }

    /// Those of the entries that hold a lease, under the names that `rename` gives them.
    pub fn leased(
        &self,
        entries: &Option<Located<Entries<Text>>>,
        rename: fn(&str) -> String,
    ) -> Result<Leased, Problem> {
        let is_lease = |part: &Part<'_>| matches!(part, Part::Lease { .. });
        let entries = entries.iter().flat_map(|entries| &entries.value);
        let entries = entries.filter(|(_, text)| variables::parse(&text.value).iter().flatten().any(is_lease));
        by_name(entries, |name, text| Ok((rename(&name.value), self.pieces(&text.value, text.span)?))).map(Leased)
    }

    fn expand(&self, written: &str, span: Span) -> Result<String, Problem> {
        let pieces = self.pieces(written, span)?;
        if pieces.iter().any(|piece| matches!(piece, Piece::Leased { .. })) {
            let help = "for a secret that Vault stores, write `${vault:PATH#FIELD}`";
            return Err(span.problem("a lease can stand only in a server's `headers` or `env`", help));
        }
        Ok(without_leases(&pieces))
    }

    fn pieces(&self, written: &str, span: Span) -> Result<Vec<Piece>, Problem> {
        let parts = variables::parse(written).ok_or_else(|| {
            let help = "write `${NAME}`, `${NAME:-default}`, `${file:PATH}`, `${vault:PATH#FIELD}` or \
                        `${lease:PATH#FIELD}`; for the text `${` itself, write `$${`";
            span.problem("a `${` here starts no variable", help)
        })?;
        let piece = |part| {
            let value = match part {
                Part::Text(text) => text.to_owned(),
                Part::File(path) => self.file_content(self.resolve(path, span)?, span)?,
                Part::Variable { name, default } => self.variable(name, default, span)?,
                Part::Vault { path, field } => self.vault.value(self, path, field, span)?.expose().to_owned(),
                Part::Lease { path, field } => {
                    return self.vault.require(span).map(|()| Piece::Leased { path: path.into(), field: field.into() });
                }
            };
            self.count(&value, span).map(|()| Piece::Text(Secret::new(value)))
        };
        parts.into_iter().map(piece).collect()
    }

    fn variable(&self, name: &str, default: Option<&str>, span: Span) -> Result<String, Problem> {
        let value = (self.environment)(name).filter(|value| !value.is_empty());
        value.or(default.map(str::to_owned)).ok_or_else(|| {
            span.problem(format!("the variable `{name}` is unset or empty"), format!("export {name} where Warden runs"))
        })
    }

    pub fn resolve(&self, path: &str, span: Span) -> Result<PathBuf, Problem> {
        let joined = match Path::new(path).strip_prefix("~") {
            Ok(rest) => self.folder().join(self.variable("HOME", None, span)?).join(rest),
            Err(_) => self.folder().join(path),
        };
        Ok(joined.components().collect())
    }

    pub fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(self.file)
    }

    /// The error leaves the path out, in case the secret itself was typed in its place.
    pub fn file_content(&self, path: PathBuf, span: Span) -> Result<String, Problem> {
        let content = (self.read_secret)(&path).map_err(|cause| {
            let help =
                format!("name a file that holds the secret; a relative path starts at {}", self.folder().display());
            span.problem(format!("the file named here cannot be read: {cause}"), help)
        })?;
        self.count(&content, span)?;
        self.secret_files.borrow_mut().insert(path);
        match content.trim() {
            "" => Err(span.problem("the file named here is empty", "put the secret in it").shown()),
            secret => Ok(secret.to_owned()),
        }
    }

    /// Sees every piece of text that is read, wherever it came from.
    fn count(&self, text: &str, span: Span) -> Result<(), Problem> {
        self.expanded_bytes.update(|bytes| bytes + text.len() as u64);
        if self.expanded_bytes.get() > MOST_EXPANDED.0 {
            return Err(span
                .problem(format!("the values come to more than {MOST_EXPANDED}"), "use smaller variables and files"));
        }
        if text.contains('\0') {
            return Err(span.problem("this holds a NUL character", "remove it"));
        }
        Ok(())
    }
}

/// Collects entries under the names that `read` gives them. Keys that YAML holds apart may still come to one name.
pub fn by_name<'t, T, U>(
    entries: impl IntoIterator<Item = (&'t Text, T)>,
    mut read: impl FnMut(&Text, T) -> Result<(String, U), Problem>,
) -> Result<BTreeMap<String, U>, Problem> {
    let mut named = BTreeMap::new();
    for (key, written) in entries {
        let (name, value) = read(key, written)?;
        if named.insert(name, value).is_some() {
            return Err(key.span.problem(naming("duplicate key", &key.value), "keep one of the two").shown());
        }
    }
    Ok(named)
}

fn without_leases(pieces: &[Piece]) -> String {
    pieces.iter().filter_map(|piece| if let Piece::Text(text) = piece { Some(text.expose()) } else { None }).collect()
}
