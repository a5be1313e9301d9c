name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15] # the second is Apple Silicon
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip # holds the compiled llama.cpp
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/huggingface
            ~/.cache/hotseat/standins-*
            ~/Library/Caches/hotseat/standins-*
          key: models-${{ runner.os }}-${{ hashFiles('scheduler/demo/*.py') }}
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install --yes debian-archive-keyring e2fsprogs fish libfaketime mmdebstrap qemu-system-x86 zsh
          sudo loginctl enable-linger "$USER"
          echo "XDG_RUNTIME_DIR=/run/user/$(id -u)" >> "$GITHUB_ENV"
      - if: runner.os == 'macOS'
        run: |
          brew install fish
          chrome="/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"
          printf '#!/bin/sh\nexec "%s" "$@"\n' "$chrome" > "$(brew --prefix)/bin/chromium"
          chmod +x "$(brew --prefix)/bin/chromium"
      - uses: mamba-org/setup-micromamba@v2
      - name: Install Ollama
        run: |
          micromamba create --yes --prefix "$RUNNER_TEMP/ollama" --channel conda-forge ollama=0.20.7
          echo "$RUNNER_TEMP/ollama/bin" >> "$GITHUB_PATH"
      - id: install
        run: make install
      - run: make lint
      # Each of the rest runs even if another fails, so that one run shows all that a system gets wrong.
      - if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: make test
      - if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: make ollama-test
      - name: The tests can be collected without the calls that macOS lacks
        if: ${{ !cancelled() && steps.install.outcome == 'success' && runner.os == 'Linux' }}
        run: PYTEST_ADDOPTS="--collect-only -qq" make portable-test
      - if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: make package-test
      - name: The real service manager, sensors and GPU
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: .ci/service
      - name: Swap and systemd in a guest
        if: ${{ !cancelled() && steps.install.outcome == 'success' && runner.os == 'Linux' }}
        run: sudo --preserve-env=CI env "PATH=$PATH" make system-test # sudo's own PATH lacks Ollama
