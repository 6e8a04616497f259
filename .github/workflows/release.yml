# Builds and tests each prebuilt binary on its own platform, and packs both tarballs. It publishes nothing.
name: Release

on:
  workflow_dispatch:
  pull_request:
    paths: [.github/**, native/**, scripts/**, test/platforms/**]
  push:
    tags: [v*]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  binary:
    name: ${{ matrix.platform }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: linux-x64, runner: ubuntu-24.04, packages: llvm qemu-user }
          - { platform: linux-x64-musl, runner: ubuntu-24.04, packages: llvm musl }
          - { platform: linux-arm64, runner: ubuntu-24.04-arm, packages: llvm }
          - { platform: darwin-arm64, runner: macos-15 }
          - { platform: darwin-x64, runner: macos-15-intel }
          - { platform: win32-x64, runner: windows-2025 }
    env:
      PLATFORM: ${{ matrix.platform }}
      ZIG: zig
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 20
      - uses: mlugg/setup-zig@v2
        with:
          version: 0.15.2
      - if: matrix.packages
        run: sudo apt-get update -qq && sudo apt-get install -y -qq $PACKAGES
        env:
          PACKAGES: ${{ matrix.packages }}
      - run: npm run prebuild:all -- "$PLATFORM"
      - run: npm run test:platforms -- "$PLATFORM"
      - name: Self-test on Alpine
        if: matrix.platform == 'linux-x64-musl'
        run: docker run --rm --volume "$PWD:/whorl:ro" node:22-alpine node /whorl/dist/cli/main.js doctor --self-test
      - uses: actions/upload-artifact@v4
        with:
          name: prebuilds-${{ matrix.platform }}
          path: prebuilds
          if-no-files-found: error

  pack:
    needs: binary
    # The oldest runner, since the CUDA addon needs the glibc that it was built with.
    runs-on: ubuntu-22.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 20
      - uses: actions/download-artifact@v5
        with:
          pattern: prebuilds-*
          merge-multiple: true
          path: prebuilds
      - run: sudo apt-get update -qq && sudo apt-get install -y -qq llvm
      - run: npm pack
      - name: Inspect the macOS binaries
        run: npm run test:platforms -- darwin-arm64 darwin-x64
      - run: npm run pack:cuda
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: whorl-*.tgz
          if-no-files-found: error
