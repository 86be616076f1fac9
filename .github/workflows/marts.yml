# Tells a pull request whether its marts are right. The first job needs no cloud account and no secret.
name: Marts

on: pull_request

permissions:
  contents: read

jobs:
  marts:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # `check` compares the marts that have `used_by` with the base branch.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install uv
      - run: uv run martflow check --target local --format github
      - run: uv run martflow test --format github
        if: ${{ !cancelled() }}

  # Builds what the pull request changes in a BigQuery sandbox, and shows how that differs from production.
  # To turn it on, set the two repository variables below, and your project in the target `preview`.
  diff:
    if: vars.MARTFLOW_IDENTITY_PROVIDER != '' && github.event.pull_request.head.repo.full_name == github.repository
    needs: marts
    runs-on: ubuntu-latest
    concurrency:
      group: martflow-${{ github.event.number }}
      cancel-in-progress: true
    permissions:
      contents: read
      id-token: write
    env:
      MARTFLOW_USER: pr${{ github.event.number }}
      CHANGED: changed:origin/${{ github.base_ref }}+
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install uv
      - uses: google-github-actions/auth@v2
        with:
          workload_identity_provider: ${{ vars.MARTFLOW_IDENTITY_PROVIDER }}
          service_account: ${{ vars.MARTFLOW_SERVICE_ACCOUNT }}
      # Only this sees what production's tables would refuse, such as a mode that drops their history.
      - run: uv run martflow check --target preview --format github
      - run: uv run martflow run --target preview --select "$CHANGED"
      - run: uv run martflow diff --target preview --select "$CHANGED" --format markdown >> "$GITHUB_STEP_SUMMARY"
        if: ${{ !cancelled() }}
