# Makes the paper's tables again on several runners, and fails if a cell has drifted from results/all.
name: Tables

on:
  workflow_dispatch:
    inputs:
      tuned:
        description: Also run the fine-tuned baselines, which take hours
        type: boolean
        default: false
  schedule:
    - cron: "17 3 * * 1"

permissions:
  contents: read

env:
  TABAGENT_CACHE: ${{ github.workspace }}/tabagent-out/cache

jobs:
  shard:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      # Only the units are kept. The data sets are not ours to pass on.
      - uses: actions/cache/restore@v4
        id: units
        with:
          path: tabagent-out/cache/units
          key: units-${{ matrix.shard }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: units-${{ matrix.shard }}-
      - name: Compute this shard
        timeout-minutes: 105
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        run: scripts/tabagent reproduce all --edition compact --jobs 0 --shard "$SHARD" --out shards
      - uses: actions/cache/save@v4
        if: always()
        with:
          path: tabagent-out/cache/units
          key: ${{ steps.units.outputs.cache-primary-key }}
      - uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.shard }}
          path: shards
          if-no-files-found: error
          overwrite: true

  merge:
    needs: shard
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          merge-multiple: true
          path: shards
      - name: Merge and check
        run: scripts/tabagent report shards --out tables --check --against results/all --tolerance 0.5
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: tables
          path: tables
          overwrite: true

  # Their figures depend on the processor, so they are merged in after the check.
  tuned:
    if: inputs.tuned
    runs-on: ubuntu-latest
    timeout-minutes: 360
    strategy:
      fail-fast: false
      matrix:
        part: [appworld, tau2, skillsbench, cross-encoder]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install --constraint constraints.txt '.[neural]'
      - env:
          PART: ${{ matrix.part }}
        run: scripts/tuned-baselines tuned "$PART"
      - uses: actions/upload-artifact@v4
        with:
          name: tuned-${{ matrix.part }}
          path: tuned
          if-no-files-found: error
          overwrite: true

  merge-tuned:
    needs: [merge, tuned]
    if: inputs.tuned && !cancelled()
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - uses: actions/download-artifact@v4
        with:
          name: tables
          path: tables
      - uses: actions/download-artifact@v4
        with:
          pattern: tuned-*
          merge-multiple: true
          path: tuned
      - run: scripts/tabagent report tables tuned/* --out all-tables
      - uses: actions/upload-artifact@v4
        with:
          name: all-tables
          path: all-tables
          overwrite: true
