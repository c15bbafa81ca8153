//! Spawns tool processes and confines them.
