//! What must hold of each parser, for any bytes. Each function is a fuzz target, and panics if its parser is wrong.

#![allow(clippy::unwrap_used, reason = "a panic is how a target reports")]

mod config;
mod envelope;
mod framing;
mod json;
mod jwt;
mod receipts;
mod sandbox;
mod signed;
mod text;

pub use self::{
    config::config,
    envelope::envelope,
    framing::{sse, stdio},
    json::json,
    jwt::jwt,
    receipts::receipts,
    sandbox::{address, dns, executor},
    signed::{statement, token},
    text::{command, masking, text},
};

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    macro_rules! each_passes_its_seeds {
        ($($target:ident),*) => {$(
            #[test]
            fn $target() {
                replay(stringify!($target), crate::$target);
            }
        )*};
    }

    each_passes_its_seeds!(
        address, command, config, dns, envelope, executor, json, jwt, masking, receipts, sse, statement, stdio, text,
        token
    );

    fn replay(name: &str, target: fn(&[u8])) {
        for seed in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(name)).unwrap() {
            let bytes = fs::read(seed.unwrap().path()).unwrap();
            target(&bytes);
            target(&bytes[..bytes.len() / 2]);
        }
    }
}
