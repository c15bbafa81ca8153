//! `warden model`: the download that `pin` makes when a config needs it, for an image that has no config yet.

use miette::{IntoDiagnostic, WrapErr};
use warden_embedder::Assets;

pub fn run() -> miette::Result<()> {
    let assets = Assets::in_cache().into_diagnostic()?;
    super::runtime()?.block_on(fetch(&assets))?;
    println!("{}", assets.folder().display());
    Ok(())
}

pub async fn fetch(assets: &Assets) -> miette::Result<()> {
    let fetched = assets.fetch().await.into_diagnostic().wrap_err("cannot get the embedding model")?;
    fetched.runtime_note.inspect(|note| eprintln!("Note: {note}"));
    Ok(())
}
