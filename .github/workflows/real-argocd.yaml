# The scenarios that `.ci/run` ignores, on Argo CD's published binaries. It leaves out the soak, and those that also need
# Image Updater or operators' CRDs.
name: real-argocd

on:
  schedule:
    - cron: "43 3 * * 1,4"
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  scenarios:
    strategy:
      fail-fast: false
      matrix:
        argocd: [3.1.8, 3.5.1]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      VERSION: v${{ matrix.argocd }}
      E2E_REDIS: /usr/bin/redis-server
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: Swatinem/rust-cache@v2
      - name: Install Redis, and allow the tests a network namespace
        run: |
          sudo apt-get -qq update
          sudo apt-get -qq install --yes --no-install-recommends redis-server
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Download Argo CD
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          mkdir "$RUNNER_TEMP/argocd"
          cd "$RUNNER_TEMP/argocd"
          echo "E2E_ARGOCD=$PWD" >>"$GITHUB_ENV"
          gh release download "$VERSION" --repo argoproj/argo-cd --pattern argocd-linux-amd64 --pattern cli_checksums.txt
          sha256sum --check --ignore-missing cli_checksums.txt
          install argocd-linux-amd64 argocd
          git clone --quiet --depth 1 --branch "$VERSION" https://github.com/argoproj/argo-cd source
          cp -r source/manifests/crds source/manifests/base/config/argocd-cm.yaml source/hack/git-verify-wrapper.sh .
      - run: >-
          cargo test --locked --workspace --test e2e --
          --ignored --skip real_overrides:: --skip explain::operators::
