//! What each tool of a reference server needs for one call.

use std::{collections::BTreeMap, path::Path};

use warden_model::{Access, Sandbox, Template, Templates};

use super::{MEMORY_VARIABLE, Profile, ProfileName};
use crate::Process;

/// What stands for a server's resources and prompts, in place of a tool's name.
const RESOURCES: &str = "resources/read";
const PROMPTS: &str = "prompts/get";

impl Profile {
    /// By tool. There are none for files, or for hosts, unless the operator wrote a ceiling for them.
    pub fn templates(&self, process: &Process) -> BTreeMap<String, Templates> {
        let Sandbox::Confined(allowlist) = &process.sandbox else { return BTreeMap::new() };
        let tools = [self.read, self.reversible, self.irreversible, &[RESOURCES, PROMPTS]].concat();
        let templates = tools.into_iter().map(|tool| {
            let mut templates = Templates { base: process.base.clone(), ..Templates::default() };
            if allowlist.ceiling.files().next().is_some() {
                templates.files = self.files(tool, process);
            }
            if !allowlist.ceiling.network.is_empty() {
                templates.network.extend(self.host(tool).and_then(|text| text.parse().ok()));
            }
            (tool.to_owned(), templates)
        });
        templates.filter(|(_, templates)| !templates.files.is_empty() || !templates.network.is_empty()).collect()
    }

    fn files(&self, tool: &str, process: &Process) -> Vec<(Access, Template)> {
        use Access::{Read, Write};
        let access = if self.read.contains(&tool) || tool == RESOURCES { Read } else { Write };
        let written: &[(Access, &str)] = match (self.name, tool) {
            (_, PROMPTS) => &[],
            (ProfileName::Memory, _) => {
                let file = process.env.get(MEMORY_VARIABLE).map(|file| Path::new(file.expose()));
                let folder = file.and_then(Path::parent).filter(|folder| folder.is_absolute());
                return Vec::from_iter(folder.map(|folder| (access, Template::fixed(folder.display().to_string()))));
            }
            (_, RESOURCES | "list_allowed_directories") => &[],
            (ProfileName::Git, _) => &[(access, "{repo_path}")],
            (ProfileName::Filesystem, "read_multiple_files") => &[(Read, "{paths}")],
            // It saves by renaming a new file, and lists each folder on the way to a name that is new.
            (ProfileName::Filesystem, "edit_file") => &[(Write, "{path}/..")],
            (ProfileName::Filesystem, "write_file" | "create_directory") => {
                &[(Write, "{path}/.."), (Read, "{path}/...")]
            }
            (ProfileName::Filesystem, "move_file") => {
                &[(Write, "{source}/.."), (Write, "{destination}/.."), (Read, "{destination}/...")]
            }
            (ProfileName::Filesystem, _) => &[(Read, "{path}")],
            _ => &[],
        };
        written.iter().filter_map(|(access, text)| Some((*access, text.parse().ok()?))).collect()
    }

    fn host(&self, tool: &str) -> Option<&'static str> {
        match (self.name, tool) {
            (ProfileName::Fetch, "fetch") => Some("{url}"),
            (ProfileName::Fetch, PROMPTS) => Some("{arguments.url}"),
            (ProfileName::Everything, "gzip-file-as-resource") => Some("{data}"),
            _ => None,
        }
    }
}
