name: New releases

on:
  schedule:
    - cron: "23 5 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: releases

defaults:
  run:
    # Named, it has pipefail.
    shell: bash

jobs:
  notice:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    outputs:
      requirements: ${{ steps.newer.outputs.requirements }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install -e .
      - id: newer
        name: Compare the index with matrix.yaml
        run: |
          requirements=$(python -m ddp_repros.release.newer)
          echo "requirements=$requirements" >> "$GITHUB_OUTPUT"
          echo "Releases above matrix.yaml: \`$requirements\`" >> "$GITHUB_STEP_SUMMARY"

  check:
    needs: notice
    if: needs.notice.outputs.requirements != '[]'
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        requirement: ${{ fromJSON(needs.notice.outputs.requirements) }}
    env:
      REQUIREMENT: ${{ matrix.requirement }}
      DDP_REPROS_DISK_BUDGET: 20GB
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # Saved only by a job that passes, so a regression is reported every day and a clean release is run once.
      - id: earlier
        uses: actions/cache@v4
        with:
          path: check.md
          key: check-${{ matrix.requirement }}-${{ hashFiles('matrix.yaml', 'repros/*.py', 'results/recorded/*.json') }}
      - if: steps.earlier.outputs.cache-hit != 'true'
        uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - if: steps.earlier.outputs.cache-hit != 'true'
        name: Check the release
        run: |
          sudo rm -rf /usr/local/lib/android /usr/share/dotnet
          pip install -e .
          ddp-repros check "$REQUIREMENT" | tee check.md
      - if: ${{ !cancelled() && hashFiles('check.md') != '' }}
        name: Write the summary
        run: cat check.md >> "$GITHUB_STEP_SUMMARY"
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: runs-${{ matrix.requirement }}
          path: results/runs
