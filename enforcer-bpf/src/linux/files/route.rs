use std::{
    fs, io,
    path::{self, Component, Path, PathBuf},
};

/// The kernel's own limit on the links in one path.
const MAX_LINKS: usize = 40;
/// Bound what a hostile path and its links can cost.
const MAX_BYTES: usize = libc::PATH_MAX as usize;
const MAX_ENTRIES: usize = 1024;

/// Where a path leads, and each entry on the way there. Whoever can replace one of those decides where it leads.
#[derive(Debug, Default)]
pub struct Route {
    /// It need not exist yet.
    pub end: PathBuf,
    entries: Vec<PathBuf>,
    links: Vec<PathBuf>,
}

impl Route {
    pub fn to(path: &Path) -> io::Result<Self> {
        let mut route = Self::default();
        route.follow(&path::absolute(path)?)?;
        Ok(route)
    }

    pub fn passes_through(&self, folder: &Path) -> bool {
        self.entries.iter().any(|entry| is_inside(entry, folder))
    }

    /// A link inside `folder`, if the route takes one and ends outside.
    pub fn link_out_of(&self, folder: &Path) -> Option<&Path> {
        let link = self.links.iter().find(|link| is_inside(link, folder))?;
        (!self.end.starts_with(folder)).then_some(link)
    }

    fn follow(&mut self, path: &Path) -> io::Result<()> {
        for component in path.components() {
            match component {
                Component::RootDir => self.end = PathBuf::from("/"),
                Component::ParentDir => drop(self.end.pop()),
                Component::CurDir | Component::Prefix(_) => {}
                Component::Normal(name) => {
                    let entry = self.end.join(name);
                    if entry.as_os_str().len() >= MAX_BYTES || self.entries.len() == MAX_ENTRIES {
                        return Err(rustix::io::Errno::NAMETOOLONG.into());
                    }
                    self.entries.push(entry.clone());
                    match fs::read_link(&entry) {
                        Ok(_) if self.links.len() == MAX_LINKS => return Err(rustix::io::Errno::LOOP.into()),
                        Ok(target) => {
                            self.links.push(entry);
                            self.follow(&target)?;
                        }
                        Err(_) => self.end = entry,
                    }
                }
            }
        }
        Ok(())
    }
}

fn is_inside(entry: &Path, folder: &Path) -> bool {
    entry != folder && entry.starts_with(folder)
}
