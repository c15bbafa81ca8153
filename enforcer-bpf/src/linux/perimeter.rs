//! What no grant may reach. Landlock cannot carve a hole in a grant, so one that overlaps any of it is refused.

use std::path::{Path, PathBuf};

use crate::{
    Error, Protected,
    error::During,
    linux::{
        files::{Access, Grant, Route},
        scratch,
    },
};

/// Where Warden's own files and the tools' private folders are, and the ways to them.
pub struct Perimeter(Vec<Guarded>);

struct Guarded {
    path: PathBuf,
    route: Route,
    is_secret: bool,
}

impl Perimeter {
    pub fn around(protected: &Protected) -> Result<Self, Error> {
        let secret = protected.secret.iter().map(PathBuf::as_path).chain([scratch::root()?]).map(|path| (path, true));
        let read_only = protected.read_only.iter().map(|path| (path.as_path(), false));
        let guarded = secret.chain(read_only).map(|(path, is_secret)| {
            let route = Route::to(path).during(&format!("follow the path {path:?}"))?;
            Ok(Guarded { path: path.to_owned(), route, is_secret })
        });
        guarded.collect::<Result<_, _>>().map(Self)
    }

    /// Whether granting a path, which is free of links, would expose a secret or let a protected file be replaced.
    pub fn forbids(&self, path: &Path, access: Access) -> bool {
        self.judge(&Grant { path: path.to_owned(), access, implicit: false }).is_err()
    }

    pub(crate) fn judge(&self, grant: &Grant) -> Result<(), Error> {
        for Guarded { path, route, is_secret } in &self.0 {
            let overlaps = grant.overlaps(&route.end);
            if *is_secret && overlaps {
                let (implicit, grant, secret) = (grant.implicit, grant.path.clone(), path.clone());
                return Err(match implicit {
                    true => Error::SecretInSystem { grant, secret },
                    false => Error::ExposesSecret { grant, secret },
                });
            }
            if grant.access == Access::Write && (overlaps || route.passes_through(&grant.path)) {
                return Err(Error::Replaceable { grant: grant.path.clone(), protected: path.clone() });
            }
        }
        Ok(())
    }

    pub(crate) fn passes_through(&self, folder: &Path) -> bool {
        self.0.iter().any(|guarded| guarded.route.passes_through(folder))
    }
}
