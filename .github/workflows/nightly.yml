name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  all:
    # The suites install Debian's packages, and their cluster needs cgroup v1, so GitHub's own runners will not do.
    # This one must be a throwaway machine with Debian 12, Rust and micromamba, and must run its jobs as root.
    runs-on: [self-hosted, linux, x64]
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v7
      - run: .ci/run all
