//! Sorts what a server touched into what its arguments explain, which a call can open, and the rest, which is always open.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use warden_model::{Access, Endpoint, is_public};

use super::{
    diary::{Argument, Diary, Spell},
    folders::{Folders, Paths},
    hosts::{self, Names},
    yaml,
};

#[derive(Default)]
pub struct Proposal {
    pub calls: usize,
    pub open: Paths,
    pub ceiling: Paths,
    pub network: BTreeSet<String>,
    pub network_ceiling: BTreeSet<String>,
    pub harmless: BTreeSet<String>,
    /// By tool, and then by the key of the list.
    pub templates: BTreeMap<String, BTreeMap<String, BTreeSet<String>>>,
    /// By the access and the path, the reason.
    pub left_out: BTreeMap<(String, PathBuf), &'static str>,
}

/// An argument of a call that was running.
type Clue<'a> = (&'a str, &'a Argument);

impl Proposal {
    pub fn of(diary: &Diary, folders: &Folders) -> Self {
        let mut proposal = Self { calls: diary.calls.len(), harmless: diary.escapes.clone(), ..Self::default() };
        proposal.sort_files(diary, folders);
        proposal.sort_hosts(diary);
        proposal
    }

    fn sort_files(&mut self, diary: &Diary, folders: &Folders) {
        let (mut open, mut explained) = (Paths::default(), Vec::new());
        for spell in &diary.spells {
            let clues = clues(diary, spell);
            for (path, access) in self.grantable(&spell.files, folders).outermost().iter() {
                match explain(path, access, &clues, folders) {
                    Some((needed, templates)) => explained.push((needed, access, templates)),
                    // What has gone since was made by the server, which needed its folder for that.
                    None if path.exists() => open.add(path.to_owned(), access),
                    None => {}
                }
            }
        }
        self.open = folders.collapse(&open);
        for (needed, access, templates) in explained {
            let Some(existing) = needed.ancestors().find(|path| path.exists()) else { continue };
            if !self.open.covers(&needed, access) && folders.objection(existing, access).is_none() {
                self.ceiling.add(folders.ceiling_for(existing, access), access);
                templates.into_iter().for_each(|(tool, template)| self.add(tool, &access.to_string(), template));
            }
        }
        self.ceiling = self.ceiling.outermost();
        for lists in self.templates.values_mut() {
            let written = lists.get("write").cloned().unwrap_or_default();
            lists.entry("read".to_owned()).or_default().retain(|template| !written.contains(template));
        }
    }

    fn grantable(&mut self, touched: &Paths, folders: &Folders) -> Paths {
        let is_grantable = |(path, access): &(&Path, Access)| {
            let objection = folders.objection(path, *access);
            objection.map(|reason| self.left_out.insert((access.to_string(), path.to_path_buf()), reason)).is_none()
        };
        touched.iter().filter(is_grantable).collect()
    }

    fn sort_hosts(&mut self, diary: &Diary) {
        let (mut names, mut looked_up, mut reached) = (Names::default(), Vec::new(), BTreeSet::new());
        let mut explained = Vec::new();
        for spell in &diary.spells {
            let clues = clues(diary, spell);
            let arguments: Vec<_> = clues.iter().map(|(_, argument)| *argument).collect();
            looked_up.extend(&spell.names);
            for peer in &spell.peers {
                let endpoint = names.behind(*peer, &arguments, &looked_up);
                let mut entries = vec![endpoint.to_string()];
                // A name may lead to a private address only if that is listed too.
                if !is_public(peer.ip()) && endpoint.host != "localhost" {
                    entries.push(Endpoint { host: peer.ip().to_string(), port: peer.port() }.to_string());
                }
                let template =
                    |(tool, argument): &Clue| Some((tool.to_string(), hosts::template(argument, &endpoint)?));
                match clues.iter().filter_map(template).collect::<Vec<_>>() {
                    templates if templates.is_empty() => self.network.extend(entries),
                    templates => explained.push((entries, templates)),
                }
                reached.insert(endpoint.host);
            }
        }
        for (entries, templates) in explained {
            if !self.network.contains(&entries[0]) {
                self.network_ceiling.extend(entries);
                templates.into_iter().for_each(|(tool, template)| self.add(&tool, "network", template));
            }
        }
        // A resolver also tries each name with its search suffixes, which the executor forgives.
        let tried: BTreeSet<_> = looked_up.into_iter().collect();
        let has_suffix = |name: &str| name.match_indices('.').any(|(dot, _)| tried.contains(&name[..dot].to_owned()));
        let unused =
            tried.iter().filter(|name| !reached.contains(**name) && !has_suffix(name) && !name.ends_with(".arpa"));
        self.harmless.extend(unused.map(|&name| name.clone()));
    }

    fn add(&mut self, tool: &str, list: &str, template: String) {
        let list = self.templates.entry(tool.to_owned()).or_default().entry(list.to_owned()).or_default();
        list.insert(template);
        // One that climbs further covers the others.
        let all = list.clone();
        let stem = |template: &str| template.trim_end_matches(['.', '/']).to_owned();
        list.retain(|template| !all.iter().any(|other| stem(other) == stem(template) && other.len() > template.len()));
    }
}

fn clues<'a>(diary: &'a Diary, spell: &Spell) -> Vec<Clue<'a>> {
    let calls = spell.calls.iter().map(|call| &diary.calls[*call]).filter(|call| yaml::is_plain(&call.tool));
    calls.flat_map(|call| call.arguments.iter().map(|argument| (call.tool.as_str(), argument))).collect()
}

/// The narrowest templates that open `path`, each with its tool, and what the ceiling must hold for them.
fn explain<'a>(
    path: &Path,
    access: Access,
    clues: &[Clue<'a>],
    folders: &Folders,
) -> Option<(PathBuf, Vec<(&'a str, String)>)> {
    let fit = |(tool, argument): &Clue<'a>| {
        let named = argument.path.as_deref().filter(|named| folders.objection(named, access).is_none())?;
        let (rank, climb) = match (path.strip_prefix(named), named.strip_prefix(path)) {
            (Ok(beneath), _) => ((0, beneath.iter().count()), ""),
            _ if access == Access::Execute => return None,
            (_, Ok(beneath)) if beneath.iter().count() == 1 => ((1, 0), "/.."),
            (_, Ok(_)) => ((2, 0), "/..."),
            _ => return None,
        };
        Some((
            rank,
            if climb.is_empty() { named } else { path }.to_owned(),
            *tool,
            format!("{{{}}}{climb}", argument.name),
        ))
    };
    let fits: Vec<_> = clues.iter().filter_map(fit).collect();
    let (best, needed, ..) = fits.iter().min()?.clone();
    Some((needed, fits.into_iter().filter(|fit| fit.0 == best).map(|(.., tool, template)| (tool, template)).collect()))
}
