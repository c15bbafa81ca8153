//! The sandbox that a well-known server needs, kept clear of Warden's own files.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use super::{Options, entry::resolve, template::Template};
use crate::profile::{MEMORY_VARIABLE, Need, Profile};

#[derive(Default)]
pub struct Grants {
    pub write: Vec<PathBuf>,
    pub writing: Writing,
    pub hosts: Hosts,
    /// A folder of `write` that may not exist yet.
    pub new_folder: Option<PathBuf>,
    /// Whether a folder that the server needs holds the config file.
    pub wanted_config: bool,
}

/// When a server has the folders of `write`.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Writing {
    #[default]
    Always,
    /// Only as far as each call's arguments name them.
    ByCall,
    /// Likewise, but it can always read them.
    ByCallReadingAlways,
}

#[derive(Clone, Copy, Default)]
pub enum Hosts {
    #[default]
    None,
    /// The public host that each call names.
    ByCall,
    Any,
}

pub struct Granter<'a> {
    pub server: &'a str,
    /// The folder that the client starts the server in.
    pub base: &'a Path,
    pub options: &'a Options,
    pub notes: &'a mut Vec<String>,
    pub grants: Grants,
}

impl Granter<'_> {
    /// Also makes the paths that it grants absolute in `args` and `env`, so that the server means the same ones.
    pub fn for_process(
        mut self,
        command: &Template,
        args: &mut [Template],
        env: &mut BTreeMap<String, Template>,
    ) -> Grants {
        let words: Vec<_> = args.iter().map(Template::start).collect();
        let Some((profile, first_own)) = Profile::matching(command.start(), &words) else {
            self.note("it has no profile, so it starts with no network and none of your files: give it a `sandbox` for what it needs");
            return self.grants;
        };
        let args = &mut args[first_own..];
        match profile.need {
            Need::Nothing => {}
            Need::Web if self.options.layers.cgroup_bpf => self.grants.hosts = Hosts::ByCall,
            Need::Web => {
                self.grants.hosts = Hosts::Any;
                self.note(
                    "a URL with a private address waits for approval, but a redirect or a name can still lead to one. \
                     To hold each call to the host in its URL, replace `network: any` \
                     with `network_ceiling: [\"*:443\", \"*:80\"]` and run `sudo warden executor`",
                );
            }
            Need::Folders if args.is_empty() => self.grant_project(),
            Need::Folders => args.iter_mut().for_each(|arg| self.grant_argument(arg, "")),
            Need::Repository => self.grant_repository(args),
            Need::MemoryFile => self.grant_memory(env.entry(MEMORY_VARIABLE.to_owned()).or_default()),
        }
        if matches!(profile.need, Need::Folders | Need::Repository) && !self.grants.write.is_empty() {
            self.grant_by_call();
        }
        self.grants
    }

    fn grant_by_call(&mut self) {
        if !self.options.layers.bpf_lsm {
            // Grants for one call would need a fresh process each, which is too slow for a default.
            self.grants.writing = Writing::Always;
            self.note(
                "every call can write all of its folders, as BPF LSM is not available. To hold each call to what it names, \
                 at the cost of a start for each, see `isolation: per_call` under Profiles in docs/configuration.md",
            );
        } else if self.grants.writing == Writing::Always {
            self.grants.writing = Writing::ByCall;
        }
    }

    fn grant_repository(&mut self, args: &mut [Template]) {
        const JOINED: &str = "--repository=";
        let after_flag = args.iter().position(|arg| matches!(arg.start(), "--repository" | "-r")).map(|flag| flag + 1);
        // It opens the repository that its arguments name as it starts.
        self.grants.writing = Writing::ByCallReadingAlways;
        if let Some(arg) = after_flag.and_then(|index| args.get_mut(index)) {
            self.grant_argument(arg, "");
        } else if let Some(arg) = args.iter_mut().find(|arg| arg.start().starts_with(JOINED)) {
            self.grant_argument(arg, JOINED);
        } else {
            self.grants.writing = Writing::ByCall;
            self.grant_project();
        }
        self.note("git cannot read ~/.gitconfig here: set `user.name` and `user.email` in the repository");
    }

    fn grant_memory(&mut self, value: &mut Template) {
        let Some(text) = value.literal() else { return self.note_variable() };
        if let Some(folder) = Path::new(text).parent().filter(|folder| folder.is_absolute()) {
            self.note(format!("it saves by renaming a file, so it may write all of {}", folder.display()));
            return self.grant(folder);
        }
        let folder = self.options.home.join(".local/share/warden-memory").join(self.server);
        let file = folder.join("memory.jsonl");
        self.note(format!(
            "it kept its memory inside its own package; copy that file to {} to keep it",
            file.display()
        ));
        *value = Template::path(&file);
        self.grant_around_own_files(&folder);
        self.grants.new_folder = Some(folder);
    }

    fn grant_project(&mut self) {
        self.note(format!("its arguments name no folder, so it is granted {}", self.base.display()));
        self.grant(self.base);
    }

    fn grant_argument(&mut self, arg: &mut Template, prefix: &str) {
        let Some(text) = arg.literal().and_then(|text| text.strip_prefix(prefix)) else { return self.note_variable() };
        if !text.starts_with('-') {
            let folder = resolve(text, self.base, &self.options.home);
            self.grant(&folder);
            *arg = Template::text(format!("{prefix}{}", folder.display()));
        }
    }

    fn grant(&mut self, folder: &Path) {
        if folder.exists() {
            self.grant_around_own_files(folder);
        } else {
            self.note(format!("{} does not exist, so it is not granted", folder.display()));
        }
    }

    fn grant_around_own_files(&mut self, folder: &Path) {
        let real_folder = real(folder);
        let (config, secrets, state) = (&self.options.config_file, &self.options.secrets_dir, &self.options.state_dir);
        let others = self.options.reserved.iter().chain([&self.options.warden_program]);
        let own: Vec<_> = [config, secrets, state].into_iter().chain(others).flat_map(|path| ways_to(path)).collect();
        self.grants.wanted_config |= ways_to(config).iter().any(|way| way.starts_with(&real_folder));
        if own.iter().any(|own| real_folder.starts_with(own)) {
            self.note(format!("{} is Warden's own, so it is not granted", folder.display()));
        } else if own.iter().any(|own| own.starts_with(&real_folder)) {
            self.note(format!(
                "{} holds Warden's own files, so the rest of what is in it now is granted instead. The server cannot \
                 list that folder, or add or replace files directly in it. Remove the grants that it does not need",
                folder.display()
            ));
            carve(&real_folder, &own, &mut self.grants.write);
        } else {
            self.grants.write.push(folder.to_owned());
        }
    }

    fn note_variable(&mut self) {
        self.note("a path of its own depends on a variable, so it is not granted: add it to `sandbox.write`");
    }

    fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }
}

/// Landlock cannot make a hole in a grant, so this grants everything beside the way down to each of `own`.
fn carve(folder: &Path, own: &[PathBuf], granted: &mut Vec<PathBuf>) {
    // What cannot be listed stays ungranted. A grant on a link would cover its target, wherever that is.
    let children = fs::read_dir(folder).into_iter().flatten().flatten().map(|child| child.path());
    let mut children: Vec<_> =
        children.filter(|child| !child.is_symlink() && child.to_str().is_some() && !own.contains(child)).collect();
    children.sort();
    for child in children {
        if own.iter().any(|own| own.starts_with(&child)) { carve(&child, own, granted) } else { granted.push(child) }
    }
}

/// Where a path really is, and where each link on the way to it is: replacing a link is as good as writing the file.
fn ways_to(path: &Path) -> Vec<PathBuf> {
    let links = path.ancestors().filter(|step| step.is_symlink());
    links.filter_map(|link| Some(real(link.parent()?).join(link.file_name()?))).chain([real(path)]).collect()
}

/// Follows links in as much of the path as exists.
fn real(path: &Path) -> PathBuf {
    let resolved =
        path.ancestors().find_map(|known| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?)));
    resolved.as_deref().unwrap_or(path).components().collect()
}
