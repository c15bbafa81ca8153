//! `in_cluster`: what Kubernetes tells a pod about its API server.

use std::path::Path;

use super::Reader;
use crate::{Issuer, document, error::Problem};

pub const TOKEN_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";
const CA_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt";

/// Outside a pod, as where `pin` runs, the issuer stays as it is.
pub fn complete(reader: &Reader<'_>, written: &document::Issuer, issuer: Issuer) -> Result<Issuer, Problem> {
    if let Some(other) = [&written.jwks_url, &written.ca_file, &written.jwks_token_file].into_iter().flatten().next() {
        let help = "remove this, or `in_cluster`";
        return Err(other.span.problem("`in_cluster` already says where the keys are and how to read them", help));
    }
    let variables = ["KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"].map(reader.environment);
    let [Some(host), Some(port)] = variables else { return Ok(issuer) };
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    let url = format!("https://{host}:{port}/openid/v1/jwks").parse().map_err(|_| {
        let message = "KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not an address";
        written.issuer.span.problem(message, "leave them as Kubernetes sets them")
    })?;
    reader.note_secret_file(TOKEN_FILE, written.issuer.span)?;
    let [ca_file, jwks_token_file] = [CA_FILE, TOKEN_FILE].map(|file| Some(Path::new(file).to_owned()));
    Ok(Issuer { jwks_url: Some(url), ca_file, jwks_token_file, ..issuer })
}
