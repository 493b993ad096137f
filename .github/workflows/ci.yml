# Tests, then builds every package and keeps it as an artifact. It publishes nothing.
name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: actions/setup-node@v5
        with:
          node-version: 20
      - run: make test

  source:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - run: cargo package --locked --all-features -p tidegate
      - run: pipx run maturin sdist --out target/package
      - uses: actions/upload-artifact@v5
        with:
          name: source
          path: |
            target/package/*.crate
            target/package/*.tar.gz

  platform:
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: linux-x64, runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu, wheel: manylinux_2_28 }
          - { name: linux-arm64, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu, wheel: manylinux_2_28 }
          - { name: linux-x64-musl, runner: ubuntu-24.04, target: x86_64-unknown-linux-musl, wheel: musllinux_1_2 }
          - { name: linux-arm64-musl, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl, wheel: musllinux_1_2 }
          - { name: darwin-x64, runner: macos-15-intel, target: x86_64-apple-darwin }
          - { name: darwin-arm64, runner: macos-15, target: aarch64-apple-darwin }
          - { name: win32-x64, runner: windows-2025, target: x86_64-pc-windows-msvc }
    env:
      TARGET: ${{ matrix.target }}
      # Zig links against musl, or against a glibc that is older than the runner's.
      WHEEL_OPTIONS: ${{ matrix.wheel && format('--zig --compatibility {0}', matrix.wheel) || '' }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        id: free-threaded
        with:
          python-version: 3.14t
          update-environment: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.10"
      - uses: actions/setup-node@v5
        with:
          node-version: 20
      - run: rustup target add "$TARGET"
      - run: pip install 'maturin>=1.9,<2' ${{ matrix.wheel && 'cargo-zigbuild ziglang' || '' }}

      - name: Build the abi3 wheel and the free-threaded one
        env:
          FREE_THREADED: ${{ steps.free-threaded.outputs.python-path }}
        run: |
          read -ra options <<< "--release --locked --out dist --target $TARGET $WHEEL_OPTIONS"
          maturin build "${options[@]}"
          maturin build "${options[@]}" --interpreter "$FREE_THREADED"

      - name: Build the npm packages
        run: |
          case $TARGET in
            *-gnu) build=(zigbuild --target "$TARGET.2.28") ;;
            *-musl) build=(zigbuild --target "$TARGET"); export RUSTFLAGS='-C target-feature=-crt-static' ;;
            *) build=(build --target "$TARGET") ;;
          esac
          cargo "${build[@]}" --release --locked -p tidegate-node
          npm ci --ignore-scripts
          library=$(find "target/$TARGET/release" -maxdepth 1 \
            \( -name '*_node.so' -o -name '*_node.dylib' -o -name '*_node.dll' \))
          node node/declare.mjs "$library"
          npm run build
          node scripts/pack-platform.mjs ${{ matrix.name }} "$library" dist

      - name: Install and run them
        if: ${{ !endsWith(matrix.name, 'musl') }}
        run: sh tests/install/smoke.sh
      - name: Install and run them on Alpine
        if: endsWith(matrix.name, 'musl')
        run: >-
          docker run --rm --volume "$PWD:/tidegate" --workdir /tidegate python:3.13-alpine
          sh -c 'apk add nodejs npm && sh tests/install/smoke.sh'

      - uses: actions/upload-artifact@v5
        with:
          name: ${{ matrix.name }}
          path: dist
