//! Changes to a call's arguments. Whatever is not changed keeps its bytes.

use std::cmp::Ordering;

use warden_model::{
    json::{Document, Json, Kind, ObjectWriter},
    number::exact,
};

use crate::consequence::{Mistake, keys};

#[derive(Clone, Debug)]
pub struct Edit {
    pub keys: Vec<String>,
    pub change: Change,
}

#[derive(Clone, Debug)]
pub enum Change {
    Set(Document),
    Clamp {
        least: Option<Document>,
        most: Option<Document>,
        /// What the tool's schema gives an omitted argument.
        default: Option<Document>,
    },
    Remove,
}

impl Edit {
    pub fn set(text: &str) -> Result<Self, Mistake> {
        let parts = text.split_once('=').and_then(|(name, value)| Some((name, Document::parse(value.trim()).ok()?)));
        let Some((name, value)) = parts.filter(|(_, value)| value.root().ambiguity().is_none()) else {
            let help = r#"write `@set("dry_run = true")`, or for a string `@set("branch = \"drafts\"")`"#;
            return Err((format!("{text:?} is not a name, `=` and a JSON value"), help.into()));
        };
        Ok(Self { keys: keys(name)?, change: Change::Set(value) })
    }

    pub fn clamp(text: &str) -> Result<Self, Mistake> {
        let help = "write `limit <= 100`, `limit >= 1` or `1 <= limit <= 100`, with at most four decimal places";
        let mistake = || (format!("{text:?} is not a range"), help.to_owned());
        let (name, least, most) = match (text.split("<=").collect::<Vec<_>>().as_slice(), text.split_once(">=")) {
            (&[name, most], None) => (name, None, Some(most)),
            (&[least, name, most], None) => (name, Some(least), Some(most)),
            (&[_], Some((name, least))) => (name, Some(least), None),
            _ => return Err(mistake()),
        };
        let end = |text: &str| Document::parse(text.trim()).ok().filter(|end| exact(end.root()).is_some());
        let [least, most] = [least, most].map(|text| text.map(|text| end(text).ok_or_else(mistake)).transpose());
        let (least, most) = (least?, most?);
        if least.as_ref().zip(most.as_ref()).is_some_and(|(least, most)| exact(least.root()) > exact(most.root())) {
            return Err(mistake());
        }
        Ok(Self { keys: keys(name)?, change: Change::Clamp { least, most, default: None } })
    }

    pub fn remove(name: &str) -> Result<Self, Mistake> {
        Ok(Self { keys: keys(name)?, change: Change::Remove })
    }

    /// None if the arguments are as it would leave them. The error says what stands in its way.
    pub fn apply(&self, arguments: Json<'_>) -> Result<Option<Document>, String> {
        let mut current = Some(arguments);
        for key in &self.keys {
            current = match current.filter(|holder| !holder.is_null()) {
                Some(holder) if !holder.is_object() => return Err(self.problem("is not inside an object")),
                holder => holder.and_then(|holder| holder.get(key)),
            };
        }
        let value = match &self.change {
            Change::Remove if current.is_none() => return Ok(None),
            Change::Remove => None,
            Change::Set(value) if current.is_some_and(|now| now.canonical() == value.root().canonical()) => {
                return Ok(None);
            }
            Change::Set(value) => Some(value),
            Change::Clamp { least, most, default } => {
                let given = current.filter(|now| !now.is_null()).or(default.as_ref().map(Document::root));
                let Some(given) = given else { return Ok(None) };
                if given.kind() != Kind::Number {
                    return Err(self.problem("is not a number"));
                }
                let below = least.as_ref().filter(|least| may_be(given, Ordering::Less, least.root()));
                let above = most.as_ref().filter(|most| may_be(given, Ordering::Greater, most.root()));
                let Some(end) = below.or(above) else { return Ok(None) };
                Some(end)
            }
        };
        let text = replaced(Some(arguments), &self.keys, value.map(|value| value.root().raw())).unwrap_or_default();
        Document::parse(text).map(Some).map_err(|_| self.problem("would nest too deeply"))
    }

    fn problem(&self, what: &str) -> String {
        format!("the argument `{}` {what}", self.keys.join("."))
    }
}

/// A number that is too fine to be told from the end of the range is moved to it.
fn may_be(number: Json<'_>, side: Ordering, end: Json<'_>) -> bool {
    if let Some((number, end)) = exact(number).zip(exact(end)) {
        return number.cmp(&end) == side;
    }
    let rough = |json: Json<'_>| json.raw().parse::<f64>().unwrap_or(f64::NAN);
    rough(number).partial_cmp(&rough(end)) != Some(side.reverse())
}

fn replaced(holder: Option<Json<'_>>, keys: &[String], value: Option<&str>) -> Option<String> {
    let Some((key, rest)) = keys.split_first() else { return value.map(Into::into) };
    let inner = replaced(holder.and_then(|holder| holder.get(key)), rest, value);
    Some(ObjectWriter::build(64, |object| {
        if let Some(holder) = holder {
            object.copy(holder, |name| name != key);
        }
        if let Some(inner) = &inner {
            object.raw(key, inner);
        }
    }))
}
