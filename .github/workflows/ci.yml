name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  # Advisories appear with no change to the code.
  schedule:
    - cron: "17 4 * * 1"

permissions:
  contents: read

jobs:
  tests:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    # The tests unpack Debian's packages, load eBPF programs, and make cgroups and namespaces.
    container:
      image: node:20-bookworm
      options: --privileged --cgroupns=host --init --volume /sys/fs/bpf:/sys/fs/bpf
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install what tests/run expects of the system
        run: |
          apt-get update --quiet=2
          apt-get install --yes --quiet=2 --no-install-recommends iproute2 python3 python3.11-venv
          cp /usr/local/bin/node /usr/bin/node
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: dtolnay/rust-toolchain@1.95.0
        with:
          components: clippy, rustfmt
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: tests/run

  release:
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # Debian 12 keeps the glibc that the binary needs old. As root, the demo loads eBPF programs and makes cgroups.
    container:
      image: rust:1.95.0-bookworm
      options: --privileged --cgroupns=host --init
    steps:
      - uses: actions/checkout@v4
        with:
          # Cargo cannot fetch from a shallow clone.
          fetch-depth: 0
          persist-credentials: false
      - name: Install what release/check expects of the system
        run: |
          apt-get update --quiet=2
          apt-get install --yes --quiet=2 --no-install-recommends python3
          git config --global --add safe.directory "*"
      - run: release/check
      - uses: actions/upload-artifact@v4
        with:
          name: archive
          path: target/dist/warden-*.tar.gz*
          if-no-files-found: error

  macos:
    if: github.event_name != 'schedule'
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: dtolnay/rust-toolchain@1.95.0
      - run: cargo check --locked --package warden
        env:
          RUSTFLAGS: --deny warnings

  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: dtolnay/rust-toolchain@1.95.0
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Install the cargo-deny that tests/run pins
        run: |
          version=$(grep -oP 'CARGO_DENY=\K\S+' tests/run)
          micromamba create --yes --quiet --prefix "$RUNNER_TEMP/deny" --override-channels --channel conda-forge "cargo-deny==$version"
          echo "$RUNNER_TEMP/deny/bin" >> "$GITHUB_PATH"
      - run: cargo deny --locked check advisories
      - run: cargo deny --locked --manifest-path enforcer-bpf/probes/Cargo.toml check --config deny.toml advisories
