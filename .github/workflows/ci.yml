name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "23 4 * * 1"
  workflow_dispatch:
    inputs:
      newest:
        description: Take the newest releases in place of the lock
        type: boolean

permissions:
  contents: read

concurrency:
  group: ${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    name: ${{ (github.event_name == 'schedule' || inputs.newest) && 'newest releases' || 'locked' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the tests take earlier releases from the history
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: | # the last is the default, for .venv
            3.10
            3.12
            3.13
            3.11
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
      - name: Let bubblewrap make its namespaces
        run: sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
      - run: PATH="$RUNNER_TEMP/bin:$PATH" .ci/run ${{ (github.event_name == 'schedule' || inputs.newest) && '--newest' || '' }}
