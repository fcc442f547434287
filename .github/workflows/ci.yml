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
    timeout-minutes: 40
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
      - name: Allow the tests their namespaces
        run: |
          sudo apt-get install --yes strace
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make install lint docs package extras minio jags
      - run: make test
      - run: make test-slow
      - run: make test-oldest-ray
