//! Labels that outlast a task. A [`Write`] gives each stored item the label of the sources that support it, and a
//! [`Recall`] finds those items again in a result. `docs/memory.md` describes both.

mod items;
mod lattice;
mod lineage;
mod recall;
mod write;

pub use self::{
    items::{ItemKey, Sharing, Shelf, items},
    lattice::{Word, account},
    lineage::{Id, Lineage, Origin, Recalled, Stored},
    recall::{Query, Recall, TooTangled, Withheld},
    write::{Changes, Refusal, Traced, Write},
};
pub(crate) use self::{
    recall::Cursor,
    write::{Reading, Wording},
};

/// What has been stored, as it stood at one moment. A store that fails answers anything, and discards the outcome.
pub trait Records {
    /// The lineage that this owner's copy of the item has.
    fn lineage_of(&self, item: ItemKey, owner: Id) -> Option<Id>;
    /// Each owner's lineage for the item.
    fn lineages_of(&self, item: ItemKey) -> Vec<Id>;
    /// Whether the item has any owner.
    fn is_stored(&self, item: ItemKey) -> bool;
    /// How many words the notes that begin in this way have, fewest first.
    fn lengths(&self, opening: Id) -> Vec<u32>;
    fn lineage(&self, id: Id) -> Option<Lineage>;
    fn is_quarantined(&self, source: Id) -> bool;
}
