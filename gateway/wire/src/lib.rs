//! MCP on bytes.
