# Runs .ci/run. The tests on real parts need root on Debian 12, and make namespaces and cgroups of their own.
name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: python:3.11-bookworm
      options: --privileged --init
      volumes: [/opt] # the lab keeps its images there, in overlays, which can't lie on the container's own overlay
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0 # the tests upgrade from an earlier release
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        with:
          init-shell: none
      - run: git config --system safe.directory "$PWD" # the checkout belongs to the runner's user
      - run: .ci/run
