use warden_registry::delegation::{Caps, DEEPEST, LARGEST_FAMILY};

use super::reader::Reader;
use crate::{document::Delegation, error::Problem};

pub const DEFAULT_CAPS: Caps = Caps { depth: 8, children: 100 };

/// With their parent, they fill a family.
const MOST_CHILDREN: usize = LARGEST_FAMILY - 1;

pub fn caps(reader: &Reader<'_>, written: &Delegation) -> Result<Caps, Problem> {
    let number = |text, range| reader.within(text, "a whole number", range, 4);
    Ok(Caps {
        depth: number(&written.depth, 0..=DEEPEST)?.unwrap_or(DEFAULT_CAPS.depth),
        children: number(&written.children, 1..=MOST_CHILDREN)?.unwrap_or(DEFAULT_CAPS.children),
    })
}
