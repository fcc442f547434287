name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12"] # PyMC 5 and PyMC 6
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # make package installs from this clone
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Install programs, and allow the tests their namespaces
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends strace
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make install lint docs package minio
      - run: make test
      - run: make test ARGS="-m ci"
      - run: make test-new-pythons
  other-systems:
    runs-on: ${{ matrix.system }}
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        system: [windows-2025, macos-15]
    steps:
      - run: git config --global core.autocrlf false # the stored fixtures are exact bytes
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install --upgrade pip
      - run: python -m pip install --constraint constraints.txt --editable ".[arviz,bambi,numpyro,pymc,s3]" --group dev
      - run: python -m pytest "@tests/portable.txt"
      - run: python -m examples.demo
