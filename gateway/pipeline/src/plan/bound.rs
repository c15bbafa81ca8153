//! What a step allows of one argument.

mod likeness;
mod place;

use serde_json::Value;
use warden_model::{
    json::{Json, Kind},
    number::{PLACES, exact, scaled},
};

pub use self::place::Resolve;
use self::{likeness::Likeness, place::Place};

#[derive(Debug, Default)]
pub(super) struct Bound {
    pub keys: Vec<String>,
    /// JSON, for telling the agent.
    pub written: String,
    /// These three are scaled by [`PLACES`].
    pub total: Option<u64>,
    min: Option<i64>,
    max: Option<i64>,
    one_of: Option<Vec<Value>>,
    like: Option<Vec<Likeness>>,
    under: Option<Vec<Place>>,
    is_optional: bool,
}

impl Bound {
    pub fn new(name: &str, written: &Value) -> Result<Self, String> {
        let keys: Vec<String> = name.split('.').map(Into::into).collect();
        if keys.iter().any(String::is_empty) {
            return Err("write a name such as `path` or `options.force`".into());
        }
        let mut bound = Self { keys, written: written.to_string(), ..Self::default() };
        match written {
            Value::Null => (bound.one_of, bound.is_optional) = (Some(Vec::new()), true),
            Value::Object(conditions) => conditions
                .iter()
                .try_for_each(|(key, value)| bound.add(key, value).map_err(|fault| format!("`{key}` {fault}")))?,
            _ => bound.add("one_of", written).map_err(|fault| format!("it {fault}"))?,
        }
        if written.as_object().is_some_and(|conditions| conditions.keys().all(|key| key == "optional")) {
            return Err("it has no bound; give it one, or take it out".into());
        }
        if bound.min.zip(bound.max).is_some_and(|(min, max)| max < min) {
            return Err("its `max` is below its `min`".into());
        }
        Ok(bound)
    }

    pub fn name(&self) -> String {
        self.keys.join(".")
    }

    pub fn has_relative_folder(&self) -> bool {
        self.under.iter().flatten().any(|place| matches!(place, Place::Folder(folder) if folder.is_relative()))
    }

    /// What the call adds to `total`. None if its arguments are out of bounds.
    pub fn measure(&self, arguments: Json<'_>, resolve: Resolve<'_>) -> Option<u64> {
        let mut values = Vec::new();
        let is_complete = gather(arguments, &self.keys, &mut values);
        let is_allowed = (is_complete || self.is_optional)
            && values.iter().all(|value| self.allows(*value))
            && self.under.as_ref().is_none_or(|places| place::holds_all(places, &values, resolve));
        let mut counted = values.into_iter().filter(|_| self.total.is_some());
        counted.try_fold(0_u64, |sum, value| sum.checked_add(exact(value)?.try_into().ok()?)).filter(|_| is_allowed)
    }

    fn allows(&self, value: Json<'_>) -> bool {
        let is_like = |patterns: &Vec<Likeness>| {
            value.as_str().is_some_and(|text| patterns.iter().any(|pattern| pattern.matches(&text)))
        };
        self.one_of.as_ref().is_none_or(|choices| choices.iter().any(|choice| is_same(choice, value)))
            && self.like.as_ref().is_none_or(is_like)
            && self.min.is_none_or(|min| exact(value).is_some_and(|number| number >= min))
            && self.max.is_none_or(|max| exact(value).is_some_and(|number| number <= max))
    }

    fn add(&mut self, key: &str, value: &Value) -> Result<(), &'static str> {
        let number = || written_number(value).ok_or("must be a number, unquoted, with at most four decimal places");
        let text = |item: &Value| item.as_str().map(str::to_owned).ok_or("must be text, or a list of texts");
        let choice = |item: &Value| match item {
            Value::Null | Value::Array(_) | Value::Object(_) => {
                Err("must be a text, a number, a boolean or a list of them")
            }
            _ => Ok(item.clone()),
        };
        match key {
            "one_of" => self.one_of = Some(each(value, choice)?),
            "like" => self.like = Some(each(value, |item| Likeness::new(text(item)?))?),
            "under" => self.under = Some(each(value, |item| Place::new(&text(item)?))?),
            "min" => self.min = Some(number()?),
            "max" => self.max = Some(number()?),
            "total" => self.total = Some(number()?.try_into().map_err(|_| "must not be negative")?),
            "optional" => self.is_optional = value.as_bool().ok_or("must be `true` or `false`")?,
            _ => {
                return Err("is none of `one_of`, `like`, `under`, `min`, `max`, `total` and `optional`; \
                     name an argument inside another as `outer.inner`");
            }
        }
        Ok(())
    }
}

/// Finds the values at `keys`, through any lists. Says whether there was one wherever one could be.
fn gather<'a>(holder: Json<'a>, keys: &[String], values: &mut Vec<Json<'a>>) -> bool {
    match (holder.kind(), keys.split_first()) {
        (Kind::Null, _) => false,
        (Kind::Array, _) => {
            let gaps = holder.items().filter(|item| !gather(*item, keys, values)).count();
            gaps == 0 && holder.items().next().is_some()
        }
        (Kind::Object, Some((key, rest))) => holder.get(key).is_some_and(|inner| gather(inner, rest, values)),
        // A server may read an object out of a string, so what stands in an object's place is judged as the value.
        (_, rest) => {
            values.push(holder);
            rest.is_none()
        }
    }
}

/// A whole number is the same with or without quotes, as ids are written both ways.
fn is_same(choice: &Value, value: Json<'_>) -> bool {
    match (choice, value.as_str()) {
        (Value::String(choice), Some(text)) => *choice == text,
        (Value::Number(choice), Some(text)) => !choice.is_f64() && text == choice.to_string(),
        (Value::String(choice), None) => value.as_i64().is_some() && choice == value.raw(),
        (Value::Number(written), None) => {
            exact(value).map_or_else(|| written.to_string() == value.raw(), |it| written_number(choice) == Some(it))
        }
        _ => choice.as_bool().is_some_and(|choice| value.as_bool() == Some(choice)),
    }
}

fn written_number(value: &Value) -> Option<i64> {
    scaled(&value.as_number()?.to_string(), PLACES)
}

/// Reads one value, or a list of them.
fn each<T>(value: &Value, read: impl Fn(&Value) -> Result<T, &'static str>) -> Result<Vec<T>, &'static str> {
    match value.as_array() {
        Some(items) if items.is_empty() => Err("is an empty list; to forbid an argument, write `null`"),
        Some(items) => items.iter().map(read).collect(),
        None => Ok(vec![read(value)?]),
    }
}
