//! Downloads from Hugging Face, or the mirror in `HF_ENDPOINT`.

use std::{env, time::Duration};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::{
    Error,
    pinned::{Pinned, REPOSITORY},
};

const STALL_LIMIT: Duration = Duration::from_secs(60);
const TIME_LIMIT: Duration = Duration::from_secs(15 * 60);

/// The content is not checked yet.
pub async fn download(file: Pinned) -> Result<Vec<u8>, Error> {
    // A mirror's URL can hold a credential.
    get(file).await.map_err(|error| Error::Download { file: file.name(), source: error.without_url() })
}

async fn get(file: Pinned) -> reqwest::Result<Vec<u8>> {
    let endpoint = env::var("HF_ENDPOINT").ok().filter(|endpoint| !endpoint.is_empty());
    let endpoint = endpoint.as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/');
    let client = reqwest::Client::builder()
        .connect_timeout(STALL_LIMIT)
        .read_timeout(STALL_LIMIT)
        .timeout(TIME_LIMIT)
        .build()?;

    let progress = ProgressBar::new(file.bytes).with_message(file.name()).with_finish(ProgressFinish::AndClear);
    if let Ok(style) = ProgressStyle::with_template("Fetching {msg} {wide_bar} {bytes}/{total_bytes}") {
        progress.set_style(style);
    }
    progress.tick();

    let mut response =
        client.get(format!("{endpoint}/{REPOSITORY}/{}", file.origin)).send().await?.error_for_status()?;
    let mut content = Vec::new();
    while content.len() as u64 <= file.bytes
        && let Some(chunk) = response.chunk().await?
    {
        content.extend_from_slice(&chunk);
        progress.inc(chunk.len() as u64);
    }
    Ok(content)
}
