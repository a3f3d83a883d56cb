# Tests every push. On the default branch it also deploys the plugin as a canary, and then promotes it.
#
# The runner needs nixie, jq and this project's language, and must reach Kafka. Set two repository variables:
# NIXIE_CONFIG, the path of nixie's config on the runner, and NIXIE_ROUTE, the route that runs this plugin.
name: plugin

on:
  push:
    branches: ["**"]

permissions:
  contents: read

# A route has one canary at a time, so a run waits for the one before it.
concurrency: plugin-${{ github.ref }}

defaults:
  run:
    shell: bash

env:
  NIXIE_CONFIG: ${{ vars.NIXIE_CONFIG }}
  ROUTE: ${{ vars.NIXIE_ROUTE }}
  CANARY_PERCENT: 10
  CANARY_SECONDS: 300

jobs:
  plugin:
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v4

      - name: Test
        run: TEST_COMMANDS

      - name: Build
        run: nixie plugin build --out example.wasm

      - name: Try the cases
        run: nixie plugin try example.wasm cases.jsonl --expect expected.jsonl

      - name: Backtest on the dead letters
        run: nixie plugin backtest example.wasm --route "$ROUTE" --expect expected-changes.jsonl

      - name: Deploy as a canary
        if: github.ref_name == github.event.repository.default_branch
        run: |
          nixie plugin deploy example.wasm --route "$ROUTE" --canary "$CANARY_PERCENT" --wait --json \
            --operator "$GITHUB_ACTOR" --commit "$GITHUB_SHA" --reason="$(git log -1 --format=%s)" |
            tee "$RUNNER_TEMP/release.json"

      # nixie withdraws a canary that traps or times out, and this step then fails. Add your own checks after the wait.
      - name: Promote
        if: github.ref_name == github.event.repository.default_branch
        run: |
          sleep "$CANARY_SECONDS"
          release=$(jq -r .release "$RUNNER_TEMP/release.json")
          nixie plugin promote --route "$ROUTE" --release "$release" --operator "$GITHUB_ACTOR" --wait

      - name: Withdraw a canary that was not promoted
        if: (failure() || cancelled()) && github.ref_name == github.event.repository.default_branch
        run: |
          nixie plugin list --route "$ROUTE" --json |
            jq -r 'select(.percent and .deployed.commit == env.GITHUB_SHA) | .release' |
            while read -r release; do
              nixie plugin rollback --route "$ROUTE" --release "$release" --operator "$GITHUB_ACTOR"
            done
