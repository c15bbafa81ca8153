//! Keys of `_meta`.

pub const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
pub const PROGRESS_TOKEN: &str = "progressToken";
pub const DECISION: &str = "warden/decision";
pub const APPROVAL: &str = "warden/approval";
pub const LABEL: &str = "warden/label";

/// What Warden reads from a request and writes afresh for the server.
pub(crate) const REBUILT: [&str; 5] = [PROTOCOL_VERSION, CLIENT_CAPABILITIES, CLIENT_INFO, LOG_LEVEL, PROGRESS_TOKEN];

/// Whether this key of a request's `_meta` goes to the server as it is.
pub fn passes(key: &str) -> bool {
    !REBUILT.contains(&key) && !is_wardens(key) && !crate::trace::is_context(key)
}

/// Only Warden may write these. Case is ignored, as some clients' parsers ignore it.
pub(crate) fn is_wardens(key: &str) -> bool {
    key.get(..7).is_some_and(|prefix| prefix.eq_ignore_ascii_case("warden/"))
}
