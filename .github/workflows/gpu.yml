name: GPU matrix

# Never add a trigger that a fork can cause, such as pull_request: these runners are real machines.
on:
  schedule:
    - cron: "41 2 * * 0"
  workflow_dispatch:
    inputs:
      groups:
        description: Groups of matrix.yaml, with spaces between. Empty means those of nox -s gpu_matrix.
        type: string
      ranks:
        description: The rank count. Empty means each repro's own.
        type: string
      shards:
        description: How many runners share the stacks.
        type: choice
        options: ["1", "2", "4"]
        default: "1"

permissions:
  contents: read

concurrency:
  group: gpu

jobs:
  matrix:
    # With no such runner, a scheduled job would only wait and fail.
    if: github.event_name == 'workflow_dispatch' || vars.GPU_RUNNERS == 'true'
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 1380
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(inputs.shards == '4' && '[1, 2, 3, 4]' || inputs.shards == '2' && '[1, 2]' || '[1]') }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m venv .venv && .venv/bin/pip install -e .
      - name: Run the matrix
        shell: bash
        env:
          NAMES: ${{ inputs.groups }}
          RANKS: ${{ inputs.ranks }}
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        # Not through nox, which mixes progress into the summary. Indented, it stays a code block whatever it holds.
        run: |
          options=(--device=cuda "--shard=$SHARD" ${RANKS:+"--ranks=$RANKS"} --default-group={founding,recent,nccl})
          for group in $NAMES; do options+=("--group=$group"); done
          .venv/bin/ddp-repros run "${options[@]}" | sed 's/^/    /' | tee -a "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: gpu-run-${{ matrix.shard }}
          path: results/runs
