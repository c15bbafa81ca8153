//! Where manifests are read from, and whose signature they need.

use std::sync::Arc;

use miette::{bail, ensure, miette};
use warden_config::{Config, Transport};
use warden_model::Risk;
use warden_registry::{Claim, PublicKey, SandboxCeiling, VerifiedManifest};

use super::{Folder, Registry, code};
use crate::{
    launch,
    state_dir::{Key, StateDir},
    terminal::printable,
};

#[derive(Clone)]
pub enum Pins {
    Local(StateDir, PublicKey),
    Published(Arc<Registry>),
}

/// A manifest whose signature holds.
pub struct Pin {
    pub manifest: VerifiedManifest,
    /// None without a registry.
    pub standing: Option<Standing>,
}

/// A published manifest is in force only while the registry endorses it, so each use asks again.
#[derive(Clone)]
pub struct Standing {
    registry: Arc<Registry>,
    claim: Claim,
    /// How the config strays from the manifest.
    misfit: Option<String>,
}

impl Pins {
    /// Those that a gateway has accepted.
    pub fn accepted(config: &Config) -> miette::Result<Self> {
        Self::in_folder(config, StateDir::new(&config.state_dir).registry())
    }

    /// For commands beside a registry's own folder, which may be ahead of any gateway.
    pub fn latest(config: &Config) -> miette::Result<Self> {
        match config.registry.as_ref().and_then(|settings| settings.folder.as_ref()) {
            Some(folder) => Self::in_folder(config, Folder::new(folder)),
            None => Self::accepted(config),
        }
    }

    fn in_folder(config: &Config, folder: Folder) -> miette::Result<Self> {
        let state = StateDir::new(&config.state_dir);
        let Some(settings) = &config.registry else {
            return state.public_key(Key::Manifests).map(|key| Self::Local(state, key));
        };
        let registry = Registry::new(settings, folder);
        registry.reread()?;
        Ok(Self::Published(Arc::new(registry)))
    }

    pub fn registry(&self) -> Option<&Arc<Registry>> {
        match self {
            Self::Local(..) => None,
            Self::Published(registry) => Some(registry),
        }
    }

    /// None if the server has not been pinned. Without a registry, a config that names another server is an error.
    pub fn pin(&self, config: &Config, server: &str) -> miette::Result<Option<Pin>> {
        let (Some(settings), Some(mut pin)) = (config.servers.get(server), self.read(server)?) else { return Ok(None) };
        match &mut pin.standing {
            Some(standing) => standing.misfit = misfit(&settings.transport, &pin.manifest),
            None => launch::check_source(&settings.transport, &pin.manifest)?,
        }
        Ok(Some(pin))
    }

    /// What was last signed, for a review to start from. One that is not trusted is as good as none.
    pub fn previous(&self, server: &str) -> Option<VerifiedManifest> {
        let Pin { manifest, standing } = self.read(server).ok()??;
        let is_endorsed = |it: Standing| it.registry.last_list().is_some_and(|list| list.endorse(&it.claim).is_ok());
        standing.is_none_or(is_endorsed).then_some(manifest)
    }

    fn read(&self, server: &str) -> miette::Result<Option<Pin>> {
        let registry = match self {
            Self::Local(state, key) => {
                return Ok(state.manifest(server, key)?.map(|manifest| Pin { manifest, standing: None }));
            }
            Self::Published(registry) => registry,
        };
        let Some(text) = registry.folder.manifest(server)? else { return Ok(None) };
        let untrusted = |problem: String| {
            let (file, help) = (registry.folder.manifest_file(server), "have a publisher sign it with `warden pin`");
            miette!(help = help, "cannot trust {}: {}", file.display(), printable(&problem))
        };
        let (manifest, claim) =
            VerifiedManifest::verify_published(&text, server).map_err(|error| untrusted(error.to_string()))?;
        if registry.last_list().is_none_or(|list| list.member(&claim.publisher).is_none()) {
            return Err(untrusted("whoever signed it was never enrolled".into()));
        }
        Ok(Some(Pin { manifest, standing: Some(Standing { registry: registry.clone(), claim, misfit: None }) }))
    }
}

impl Pin {
    /// For the moment before a process starts: the latest list must endorse the manifest, and the code be as signed.
    pub fn check_start(&self, config: &Config) -> miette::Result<()> {
        if let Some(standing) = &self.standing {
            standing.registry.reread()?;
            if let Some(reason) = standing.objection() {
                bail!("{reason}");
            }
        }
        let transport = config.servers.get(&self.manifest.server).map(|server| &server.transport);
        let (Some(Transport::Process(process)), Some(installation)) = (transport, &self.manifest.installation) else {
            return Ok(());
        };
        if self.standing.is_none() {
            return code::check_writable(config, process, installation, &self.manifest.code);
        }
        ensure!(!self.manifest.code.is_empty(), "its manifest has no digest of its code");
        code::check(config, process, installation, &self.manifest.code)
    }
}

impl Standing {
    /// Why the server is shut out, if it is.
    pub fn objection(&self) -> Option<String> {
        self.registry.endorse(&self.claim).err().or_else(|| self.misfit.clone())
    }

    /// A publisher cannot get beneath its tier by understating a tool's.
    pub fn raise_tier(&mut self, tier: Risk) {
        self.claim.tier = self.claim.tier.max(tier);
    }
}

fn misfit(transport: &Transport, manifest: &VerifiedManifest) -> Option<String> {
    let server = &manifest.server;
    let problem = match (launch::check_source(transport, manifest), transport, &manifest.sandbox) {
        (Err(error), ..) => error.to_string(),
        (Ok(()), Transport::Process(process), Some(signed)) => {
            let excess = signed.first_excess(&SandboxCeiling::of(&process.sandbox))?;
            format!("`mcpServers.{server}.sandbox` allows `{excess}`, which is beyond its manifest's ceiling")
        }
        (Ok(()), Transport::Process(_), None) => "its manifest has no sandbox ceiling".to_owned(),
        (Ok(()), ..) => return None,
    };
    Some(printable(&problem) + "; change the config, or have a publisher run `warden pin`")
}
