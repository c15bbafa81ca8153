//! `${vault:…}`: secrets that are read with the config.

use std::time::Instant;

use warden_config::vault::{Fields, Vault};

use super::{api::Error, block_on, session::Session};
use crate::{commands::load_config, gateway::Gateway};

/// When Vault was last asked for changes.
pub struct Rotation(Instant);

pub fn fetch(settings: &Vault, path: &str) -> Result<Fields, String> {
    let read = async {
        let session = Session::on_trial(settings);
        let (answer, _) = session.send(path, None).await?;
        if answer.lease_id.is_empty() {
            return Ok(answer.fields());
        }
        session.revoke(&answer.lease_id).await?;
        Err(Error::Unusable("it is a dynamic secret, so write `${lease:…}`, in a server's `headers` or `env`".into()))
    };
    block_on(read).map_err(|error| error.to_string())
}

impl Rotation {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    /// Whether a secret that the gateway uses has changed. It looks once in each `vault.refresh`.
    pub async fn is_due(&mut self, gateway: &Gateway) -> bool {
        let catalog = gateway.catalog.load_full();
        let vault = catalog.config.vault.as_ref().filter(|_| !catalog.config.vault_secrets.is_empty());
        if vault.is_none_or(|vault| self.0.elapsed() < vault.refresh) {
            return false;
        }
        let has_changed = tokio::task::spawn_blocking(move || {
            let read = load_config(&catalog.config.file);
            let read = read.inspect_err(|error| tracing::warn!("the secrets from Vault stay as they were: {error}"));
            read.is_ok_and(|config| config.vault_secrets != catalog.config.vault_secrets)
        });
        let has_changed = has_changed.await.unwrap_or_default();
        self.0 = Instant::now();
        has_changed
    }
}
