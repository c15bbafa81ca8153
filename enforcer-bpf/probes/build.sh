#!/usr/bin/env bash
# Rebuilds probes.o and lsm.o, which the executor embeds. Needs micromamba and Rust 1.95.0, as rustup installs it.
# With --check, lints the source and fails if a committed object differs from a fresh build.
set -euo pipefail

readonly RUST=1.95.0 LLVM=22 BPF_LINKER=0.13.0

fail() {
    echo "build.sh: $1" >&2
    exit 1
}

[[ $# -eq 0 || $* == --check ]] || fail "the only option is --check"
cd "$(dirname "$(realpath "$0")")"
[[ $(rustc --version) == "rustc $RUST "* ]] || fail "the object is built with Rust $RUST: run with RUSTUP_TOOLCHAIN=$RUST"

root=$(realpath ../..)
tools=$root/target/tools
sysroot=$(rustc --print sysroot)
library=$tools/rust-src/lib/rustlib/src/rust/library

if [[ ! -d $library ]]; then
    micromamba create --yes --quiet --prefix "$tools/rust-src" --channel conda-forge "rust-src=$RUST"
fi
if [[ $("$tools/bin/bpf-linker" --version 2>/dev/null) != *"$BPF_LINKER"* ]]; then
    # The linker reads rustc's bitcode, so it uses rustc's own LLVM.
    RUSTFLAGS="-L $sysroot/lib -C link-arg=-lLLVM-$LLVM-rust-$RUST-stable -C link-arg=-Wl,-rpath,$sysroot/lib" \
        cargo install "bpf-linker@$BPF_LINKER" --locked --debug --force --root "$tools" \
        --no-default-features --features "llvm-$LLVM,no-llvm-linking"
fi

# Socket storage needs type information, which names source files: so no path of this machine's is left in it.
flags=('--cfg=bpf_target_arch="x86_64"' -Cdebuginfo=2 -Clink-arg=--btf)
cargo fetch --locked --quiet
for folder in "$root" "$library" "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*; do
    flags+=("--remap-path-prefix=$folder=/source")
done

# The BPF target has no prebuilt `core`, and building one is not yet stable.
cargo_bpf() {
    PATH=$tools/bin:$PATH RUSTC_BOOTSTRAP=1 __CARGO_TESTS_ONLY_SRC_ROOT=$library \
        CARGO_TARGET_DIR=$root/target/probes CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && echo "${flags[*]}") \
        cargo "$1" --workspace --locked --release --target bpfel-unknown-none -Zbuild-std=core "${@:2}"
}

cargo_bpf build
for name in probes lsm; do
    built=$root/target/probes/$name.o
    # Debugging sections and local symbols vary with the checkout's path.
    LD_LIBRARY_PATH=$sysroot/lib "$sysroot/lib/rustlib/$(rustc --print host-tuple)/bin/rust-objcopy" --strip-debug --discard-all \
        "$root/target/probes/bpfel-unknown-none/release/warden-$name" "$built"
    if [[ $# -eq 0 ]]; then
        cp "$built" "$name.o"
    else
        cmp "$built" "$name.o" || fail "$name.o is out of date: run enforcer-bpf/probes/build.sh and commit it"
    fi
done

if [[ $# -ne 0 ]]; then
    cargo fmt --all --check
    cargo_bpf clippy -- -D warnings
fi
