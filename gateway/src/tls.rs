use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use miette::{IntoDiagnostic, WrapErr, ensure};
use reqwest::{Client, ClientBuilder, redirect, retry};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use rustls_platform_verifier::Verifier;
use tokio_rustls::TlsAcceptor;
use url::Url;
use warden_config::read_text;
use warden_model::Digest;

/// Trusts the system's roots and those in `ca_file`. A plain-HTTP server needs none, so none are read for it.
pub fn client(secure: bool, ca_file: Option<&Path>) -> miette::Result<Arc<ClientConfig>> {
    static SYSTEM: OnceLock<Arc<ClientConfig>> = OnceLock::new();
    let provider = Arc::new(aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .into_diagnostic()?;
    if !secure {
        return Ok(Arc::new(builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth()));
    }
    if let Some(config) = SYSTEM.get().filter(|_| ca_file.is_none()) {
        return Ok(config.clone());
    }
    let extra_roots = ca_file.map(certificates).transpose()?.unwrap_or_default();
    let verifier = Verifier::new_with_extra_roots(extra_roots, provider)
        .into_diagnostic()
        .wrap_err("cannot read the system's root certificates")?;
    let config =
        Arc::new(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth());
    Ok(if ca_file.is_none() { SYSTEM.get_or_init(|| config).clone() } else { config })
}

/// Follows no redirect, and sends nothing twice.
pub fn http_client(url: &Url, ca_file: Option<&Path>) -> miette::Result<ClientBuilder> {
    let secure = url.scheme() == "https";
    let builder = Client::builder()
        .tls_backend_preconfigured(ClientConfig::clone(&*client(secure, ca_file)?))
        .redirect(redirect::Policy::none())
        .retry(retry::never());
    // A proxy would read the credentials of a plain request.
    Ok(if secure { builder } else { builder.no_proxy() })
}

/// Tells whether some files of roots have changed since they were read.
pub fn fingerprint<'a>(ca_files: impl IntoIterator<Item = &'a PathBuf>) -> Digest {
    Digest::of(ca_files.into_iter().flat_map(|file| fs::read(file).unwrap_or_default()).collect::<Vec<_>>())
}

pub fn acceptor(settings: &warden_config::Tls) -> miette::Result<TlsAcceptor> {
    let key = read_text(&settings.key_file)
        .into_diagnostic()
        .and_then(|pem| PrivateKeyDer::from_pem_slice(pem.as_bytes()).into_diagnostic());
    let key =
        key.wrap_err_with(|| format!("`tls.key_file`: no private key in PEM at {}", settings.key_file.display()))?;
    let builder = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions();
    let config =
        builder.into_diagnostic()?.with_no_client_auth().with_single_cert(certificates(&settings.cert_file)?, key);
    let mut config = config.into_diagnostic().wrap_err("`tls.cert_file` and `tls.key_file` are not a pair")?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

fn certificates(file: &Path) -> miette::Result<Vec<CertificateDer<'static>>> {
    let unreadable = || format!("cannot read certificates in PEM from {}", file.display());
    let pem = read_text(file).into_diagnostic().wrap_err_with(unreadable)?;
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let certificates = certificates.into_diagnostic().wrap_err_with(unreadable)?;
    ensure!(!certificates.is_empty(), "{} holds no certificate in PEM", file.display());
    Ok(certificates)
}
