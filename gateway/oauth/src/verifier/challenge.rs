//! How a client learns where to sign in (RFC 9728), and why it was refused (RFC 6750).

use std::{cmp::Reverse, collections::HashSet};

use serde_json::json;

use super::{Rejection, Verifier};

impl Verifier {
    /// The protected-resource metadata for the URL `endpoint`, as JSON. There is none without an issuer.
    pub fn resource_metadata(&self, endpoint: &str) -> Option<String> {
        let (resource, scopes) = self.advertised(endpoint)?;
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
    pub fn challenge(&self, endpoint: &str, metadata_url: &str, rejection: Option<&Rejection>) -> String {
        let Some((_, advertised)) = self.advertised(endpoint) else {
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

    /// The resource and the scopes to ask for. Clients sign in at the first issuer, which may refuse another's.
    ///
    /// RFC 9728 wants the endpoint itself, but a token for that would be refused if only a prefix of it is an audience.
    fn advertised<'a>(&'a self, endpoint: &'a str) -> Option<(&'a str, &'a [String])> {
        let first = &self.issuers.first()?.settings;
        let covers = |audience: &str| {
            let rest = endpoint.strip_prefix(audience.trim_end_matches('/'));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let entries = self.issuers.iter().map(|trusted| &trusted.settings).filter(|entry| entry.issuer == first.issuer);
        let nearest = entries.filter(|entry| covers(&entry.audience)).min_by_key(|entry| Reverse(entry.audience.len()));
        Some(match nearest {
            Some(entry) => (&entry.audience, &entry.scopes),
            None => (endpoint, &first.scopes),
        })
    }
}

/// Keeps the characters that RFC 6750 allows between a challenge's quotes.
pub fn quotable(text: &str) -> String {
    text.replace(|c| !matches!(c, ' '..='~') || c == '"' || c == '\\', "?")
}
