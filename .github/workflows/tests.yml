name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      # Debian, for its Slurm and Chromium. Slurm binds to the address of the host's name.
      image: python:3.11-bookworm
      options: --init --hostname localhost --shm-size 2g
      volumes:
        - /usr/local/lib/android:/unused/android
        - /usr/share/dotnet:/unused/dotnet
    env:
      DDP_REPROS_DISK_BUDGET: 25GB
    steps:
      - name: Make room for the stacks
        run: find /unused -mindepth 2 -delete
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: bash .ci/run
