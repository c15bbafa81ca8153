//! How many parts of a schema can apply to one value. References let a short schema apply billions, or so long a chain
//! of them that the validator runs out of stack.

use std::collections::HashMap;

use referencing::{Draft, Registry, Resolver, uri};
use serde_json::Value;

use super::{meter::Matching, pattern::Patterns};

const WIDEST: usize = 10_000;
const HIGHEST: usize = 32;
const TOO_WIDE: &str = "it applies over 10,000 parts to one value";
const TOO_HIGH: &str = "it refers to itself, or nests references and unions over 32 deep, without going into a value";
/// What the validator calls a schema that has no `$id`.
const NAMELESS: &str = "json-schema:///";

/// The worst for any value.
#[derive(Clone, Copy, Default)]
pub(super) struct Spread {
    /// A part counts each time that it is reached.
    pub width: usize,
    pub height: usize,
    /// Of the `patternProperties` among those parts.
    pub keys: Matching,
}

struct Walk<'r> {
    known: HashMap<*const Value, Spread>,
    /// The parts that apply to a value inside another, and are yet to be measured.
    inner: Vec<Part<'r>>,
    patterns: &'r Patterns,
}

#[derive(Clone)]
struct Part<'r> {
    schema: &'r Value,
    resolver: Resolver<'r>,
    draft: Draft,
}

pub(super) fn measure(schema: &Value, draft: Draft, patterns: &Patterns) -> Result<Spread, String> {
    let said = |error: referencing::Error| error.to_string();
    let added = Registry::new().draft(draft).add(NAMELESS, draft.create_resource_ref(schema));
    let registry = added.and_then(|added| added.prepare()).map_err(said)?;
    let outside = Part { schema, resolver: registry.resolver(uri::from_str(NAMELESS).map_err(said)?), draft };
    let mut walk = Walk { known: HashMap::new(), inner: vec![outside.enter(schema)], patterns };
    let mut worst = Spread::default();
    while let Some(part) = walk.inner.pop() {
        let Spread { width, height, keys } = walk.spread(&part, 1)?;
        worst = Spread { width: worst.width.max(width), height: worst.height.max(height), keys: worst.keys.max(keys) };
    }
    Ok(worst)
}

impl<'r> Walk<'r> {
    fn spread(&mut self, part: &Part<'r>, depth: usize) -> Result<Spread, String> {
        if let Some(known) = self.known.get(&std::ptr::from_ref(part.schema)) {
            return Ok(*known);
        }
        if depth > HIGHEST {
            return Err(TOO_HIGH.into());
        }
        let (mut own, mut beside) = (Spread { width: 1, height: 1, keys: Matching::default() }, Vec::new());
        for (keyword, value) in part.schema.as_object().into_iter().flatten() {
            let named = || value.as_object().into_iter().flatten().map(|(_, schema)| part.enter(schema));
            let listed = || value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter();
            let listed = || listed().map(|schema| part.enter(schema));
            match keyword.as_str() {
                "$ref" | "$dynamicRef" | "$recursiveRef" => {
                    beside.extend(value.as_str().and_then(|to| part.follow(to)))
                }
                "allOf" | "anyOf" | "oneOf" | "if" | "then" | "else" => beside.extend(listed()),
                "not" => {
                    // Its error holds a copy of it.
                    own.width += value.to_string().len() / 16;
                    beside.extend(listed());
                }
                "dependencies" | "dependentSchemas" => beside.extend(named()),
                "properties" => self.inner.extend(named()),
                "patternProperties" => {
                    for (text, _) in value.as_object().into_iter().flatten() {
                        own.keys = own.keys.plus(self.patterns.compile(text)?.cost);
                    }
                    self.inner.extend(named());
                }
                "additionalItems"
                | "additionalProperties"
                | "contains"
                | "items"
                | "prefixItems"
                | "propertyNames"
                | "unevaluatedItems"
                | "unevaluatedProperties" => self.inner.extend(listed()),
                _ => {}
            }
        }
        for other in beside {
            let Spread { width, height, keys } = self.spread(&other, depth + 1)?;
            own = Spread {
                width: own.width.saturating_add(width),
                height: own.height.max(height + 1),
                keys: own.keys.plus(keys),
            };
        }
        self.known.insert(part.schema, own);
        match own {
            Spread { width, .. } if width > WIDEST => Err(TOO_WIDE.into()),
            Spread { height, .. } if height > HIGHEST => Err(TOO_HIGH.into()),
            _ => Ok(own),
        }
    }
}

/// What cannot be resolved is left for the validator to refuse.
impl<'r> Part<'r> {
    fn enter(&self, schema: &'r Value) -> Self {
        let draft = self.resolver.detect_draft(self.draft, schema);
        let resolver = self.resolver.in_subresource(draft.create_resource_ref(schema));
        Self { schema, resolver: resolver.unwrap_or_else(|_| self.resolver.clone()), draft }
    }

    fn follow(&self, reference: &str) -> Option<Self> {
        let (schema, resolver, draft) = self.resolver.lookup(reference).ok()?.into_inner();
        Some(Self { schema, resolver, draft })
    }
}
