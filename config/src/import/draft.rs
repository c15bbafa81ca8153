//! One server as it will stand in `warden.yaml`.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    io,
    path::{Path, PathBuf},
};

use warden_model::Secret;

use super::{
    Entry, Options,
    entry::{Server, Target},
    grants::{Granter, Grants},
    render, secrets,
    template::{Piece, Template},
};
use crate::load;

pub struct Draft {
    pub name: String,
    pub server: Server,
    pub grants: Grants,
    pub secrets: Vec<(PathBuf, Secret)>,
    pub notes: Vec<String>,
    /// Why it cannot work as it stands. It is then commented out, so that it does not stop the others.
    pub obstacle: Option<String>,
}

/// A server that several clients have is drafted once.
pub fn all(mut entries: Vec<Entry>, options: &Options) -> Vec<Draft> {
    let mut seen = HashSet::new();
    entries.retain(|entry| seen.insert((entry.name.clone(), entry.server.clone())));
    let mut names = Names { taken: entries.iter().map(|entry| entry.name.clone()).collect(), uses: HashMap::new() };
    entries.into_iter().map(|entry| Draft::new(names.give(&entry.name), entry, options)).collect()
}

struct Names {
    /// Starts with every name as written, so that a made-up name never displaces one.
    taken: HashSet<String>,
    uses: HashMap<String, usize>,
}

impl Names {
    fn give(&mut self, written: &str) -> String {
        const ROOM_FOR_NUMBER: usize = 8;
        let words: Vec<_> = written.split(|c| !load::is_name_character(c)).filter(|word| !word.is_empty()).collect();
        let mut stem = if words.is_empty() { "server".to_owned() } else { words.join("-") };
        stem.truncate(load::LONGEST_NAME - ROOM_FOR_NUMBER);
        let uses = self.uses.entry(written.to_owned()).or_default();
        loop {
            *uses += 1;
            let name = if *uses == 1 { stem.clone() } else { format!("{stem}-{uses}") };
            if name == written || self.taken.insert(name.clone()) {
                return name;
            }
        }
    }
}

impl Draft {
    fn new(name: String, entry: Entry, options: &Options) -> Self {
        let Entry { name: written_name, mut server, mut notes, base } = entry;
        if name != written_name {
            notes.push(format!("renamed from `{written_name}`"));
        }
        if !server.disabled_tools.is_empty() {
            notes.push("its `disabled_tools` are listed, but each call to one needs approval".to_owned());
        }
        let grants = match &mut server.target {
            Target::Remote { .. } => Grants::default(),
            Target::Process { command, args } => {
                let granter =
                    Granter { server: &name, base: &base, options, notes: &mut notes, grants: Grants::default() };
                granter.for_process(command, args, &mut server.values)
            }
        };
        let secrets = secrets::move_out(&mut server, &name, &options.secrets_dir, &mut notes);
        let mut draft = Self { name, server, grants, secrets, notes, obstacle: None };
        let variables =
            draft.names(|piece| if let Piece::Variable { name, default: None } = piece { Some(name) } else { None });
        draft.notes.extend(variables.map(|names| format!("it needs {names} set wherever Warden runs")));
        draft.obstacle = draft.known_obstacle().or_else(|| draft.refusal(options));
        draft
    }

    fn known_obstacle(&self) -> Option<String> {
        if let Some(inputs) = self.names(|piece| if let Piece::Input(name) = piece { Some(name) } else { None }) {
            return Some(format!("its client asked you for a value; set {inputs} wherever Warden runs"));
        }
        let Target::Process { command, .. } = &self.server.target else { return None };
        let engine = ["docker", "podman"].into_iter().find(|engine| Path::new(command.start()).ends_with(engine))?;
        Some(format!("Warden cannot confine what {engine} starts; add `sandbox: none` to rely on the container alone"))
    }

    /// What loading would say, so that its checks are not written twice.
    fn refusal(&self, options: &Options) -> Option<String> {
        let secret = |path: &Path| {
            let found = self.secrets.iter().find(|(file, _)| file == path);
            found.map(|(_, secret)| secret.expose().to_owned()).ok_or(io::ErrorKind::NotFound.into())
        };
        let text = render::rehearsal(self, options);
        // Between them, these can stand for a variable in any part of a URL.
        let problems = ["1", "https://localhost"]
            .map(|stand_in| load::rehearse(&text, &options.config_file, &|_| Some(stand_in.to_owned()), &secret).err());
        let [Some(problem), Some(_)] = problems else { return None };
        Some(format!("{}; {}", problem.message, problem.help))
    }

    fn names(&self, pick: impl Fn(&Piece) -> Option<&String>) -> Option<String> {
        let (first, rest): (_, &[Template]) = match &self.server.target {
            Target::Process { command, args } => (command, args),
            Target::Remote { url } => (url, &[]),
        };
        let pieces = self.server.values.values().chain([first]).chain(rest).flat_map(|template| &template.0);
        let names: BTreeSet<_> = pieces.filter_map(pick).map(String::as_str).collect();
        (!names.is_empty()).then(|| Vec::from_iter(names).join(", "))
    }
}
