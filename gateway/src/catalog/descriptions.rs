//! Pinned text that tries to steer the model. It reaches every agent that lists the tool, so it counts as read.

use std::sync::Arc;

use warden_model::json::{Document, quoted};
use warden_wire::Era;

use super::{Catalog, Tool};

pub struct SuspectDescription {
    pub server: String,
    /// What a refusal calls it.
    pub name: String,
    /// For a server's instructions, its resources stand in.
    pub tool: Arc<Tool>,
    pub is_instructions: bool,
    pub text: Document,
}

impl Catalog {
    /// Found at the first call with a side effect, so that start-up does not grow with the number of tools.
    pub fn suspect_descriptions(&self) -> &[SuspectDescription] {
        self.suspect_descriptions.get_or_init(|| {
            let mut suspects = Vec::new();
            for (server, era) in self.servers.values().flat_map(|server| [(server, Era::Legacy), (server, Era::Modern)])
            {
                let view = server.view(era);
                let tools = view.tools.iter().map(|tool| (tool, tool.action.definition.json().raw().to_owned(), false));
                let instructions = view.instructions.iter().map(|text| (&server.resources, quoted(text), true));
                for (tool, text, is_instructions) in tools.chain(instructions) {
                    let Ok(text) = Document::parse(text) else { continue };
                    // One that names a mailbox may say to use it, in words that no pattern knows.
                    if text.root().raw().contains('@')
                        || warden_provenance::inspect_description(text.root()).0.is_hostile()
                    {
                        let name = match is_instructions {
                            true => format!("{}:instructions", server.name),
                            false => format!("{}:description", tool.action.name),
                        };
                        suspects.push(SuspectDescription {
                            server: server.name.clone(),
                            name,
                            tool: tool.clone(),
                            is_instructions,
                            text,
                        });
                    }
                }
            }
            suspects
        })
    }
}
