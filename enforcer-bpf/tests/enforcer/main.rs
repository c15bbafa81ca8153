//! Real executors and real tools, held by the running kernel. These tests need root.

// The lint's exemption for tests does not reach the functions that they share.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod attributes;
mod check;
mod escapes;
mod file_grants;
mod files;
mod grants;
mod lifetime;
mod lsm;
mod names;
mod network;
mod process;
mod protocol;
mod resources;
mod rig;
mod standby;
mod world;
