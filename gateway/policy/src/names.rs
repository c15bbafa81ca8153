//! The types that Warden's policies speak of.

use cedar_policy_core::{
    ast::{Eid, EntityType, EntityUID, Name},
    parser::err::ParseErrors,
};

#[derive(Debug)]
pub struct Names {
    pub agent: EntityType,
    pub action: EntityType,
    pub server: EntityType,
    pub decimal: Name,
}

impl Names {
    pub fn new() -> Result<Self, Box<ParseErrors>> {
        Ok(Self {
            agent: "Agent".parse()?,
            action: "Action".parse()?,
            server: "Server".parse()?,
            decimal: "decimal".parse()?,
        })
    }
}

pub fn uid(entity_type: &EntityType, id: &str) -> EntityUID {
    EntityUID::from_components(entity_type.clone(), Eid::new(id), None)
}

pub fn id(uid: &EntityUID) -> &str {
    uid.eid().as_ref()
}
