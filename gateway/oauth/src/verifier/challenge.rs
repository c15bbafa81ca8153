//! How a client learns where to sign in (RFC 9728), and why it was refused (RFC 6750).

use std::collections::HashSet;

use serde_json::json;

use super::{Rejection, Verifier};

impl Verifier {
    /// The protected-resource metadata for `resource`, as JSON. There is none without an issuer.
    pub fn resource_metadata(&self, resource: &str) -> Option<String> {
        let scopes = self.advertised_scopes()?;
        let mut seen = HashSet::new();
        let issuers = self.issuers.iter().map(|trusted| &trusted.settings.issuer);
        let issuers: Vec<_> = issuers.filter(|&issuer| seen.insert(issuer)).collect();
        let mut metadata =
            json!({"resource": resource, "authorization_servers": issuers, "bearer_methods_supported": ["header"]});
        if !scopes.is_empty() {
            metadata["scopes_supported"] = json!(scopes);
        }
        Some(metadata.to_string())
    }

    /// The value of `WWW-Authenticate`. `rejection` is `None` for a request that had no credential.
    pub fn challenge(&self, metadata_url: &str, rejection: Option<&Rejection>) -> String {
        let Some(advertised) = self.advertised_scopes() else {
            return r#"Bearer realm="warden""#.to_owned();
        };
        let (error, scopes) = match rejection {
            Some(Rejection::Invalid(_)) => ("invalid_token", advertised),
            Some(Rejection::InsufficientScope(needed)) => ("insufficient_scope", needed.as_slice()),
            Some(Rejection::Unavailable(_)) | None => ("", advertised),
        };
        // Some clients search the header for these names, so the free text comes last.
        let parameters = [
            ("resource_metadata", metadata_url),
            ("scope", &scopes.join(" ")),
            ("error", error),
            ("error_description", &rejection.map(Rejection::to_string).unwrap_or_default()),
        ];
        let parameters: Vec<_> = (parameters.iter())
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| format!(r#"{name}="{}""#, quotable(value)))
            .collect();
        format!("Bearer {}", parameters.join(", "))
    }

    /// Clients sign in at the first issuer, which may refuse a request for another's scopes.
    fn advertised_scopes(&self) -> Option<&[String]> {
        self.issuers.first().map(|trusted| trusted.settings.scopes.as_slice())
    }
}

/// Keeps the characters that RFC 6750 allows between a challenge's quotes.
pub fn quotable(text: &str) -> String {
    text.replace(|c| !matches!(c, ' '..='~') || c == '"' || c == '\\', "?")
}
