# Releases a tag such as v1.2.3 once its tests pass. docs/releasing.md names the repository's settings that it needs.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yaml

  release:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write # for the page of the release
      id-token: write # for keyless signing
    defaults:
      run:
        shell: bash -leo pipefail {0} # a login shell has the tools on its PATH
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        with:
          environment-file: tools/release/environment.yaml
      - name: Log in to the registry
        run: |
          : "${REGISTRY:?set the variable REGISTRY in the settings of the repository}"
          crane auth login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
      - run: make release SIGN_WITH=keyless
      - run: gh release create "$GITHUB_REF_NAME" dist/sysman* --verify-tag --notes-file dist/release.md
        env:
          GH_TOKEN: ${{ github.token }}
