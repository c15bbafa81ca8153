//! An MCP security gateway.
fn main() {}
