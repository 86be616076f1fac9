# Deploys what is merged, and ends by checking that the next night can run.
# It is off until the repository variable PREFECT_API_URL is set.
name: Deploy

on:
  push:
    branches: [main, master]
  workflow_dispatch:

permissions:
  contents: read

concurrency: martflow-deploy

jobs:
  deploy:
    if: vars.PREFECT_API_URL != '' && github.ref_name == github.event.repository.default_branch
    runs-on: ubuntu-latest
    env:
      PREFECT_API_URL: ${{ vars.PREFECT_API_URL }}
      PREFECT_API_KEY: ${{ secrets.PREFECT_API_KEY }}
      PREFECT_API_AUTH_STRING: ${{ secrets.PREFECT_API_AUTH_STRING }}
      DO_NOT_TRACK: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install uv

      - name: Name the image
        run: uv run python -c 'from martflow.steps import pin; print("IMAGE=" + pin()["image"])' >> "$GITHUB_ENV"

      - name: Build and push the image
        if: env.IMAGE != ''
        env:
          GCP_KEY: ${{ secrets.MARTFLOW_GCP_KEY }}
        run: |
          docker build --tag "$IMAGE" .
          printenv GCP_KEY | docker login --username _json_key --password-stdin "${IMAGE%%/*}"
          docker push "$IMAGE"

      # Where a secret is not set, what Prefect has saved is kept.
      - name: Save the blocks and automations
        env:
          GCP_KEY: ${{ secrets.MARTFLOW_GCP_KEY }}
          MARTFLOW_REPOSITORY_TOKEN: ${{ secrets.MARTFLOW_REPOSITORY_TOKEN }}
          MARTFLOW_SLACK_WEBHOOK_URL: ${{ secrets.MARTFLOW_SLACK_WEBHOOK_URL }}
          MARTFLOW_PAGER_ROUTING_KEY: ${{ secrets.MARTFLOW_PAGER_ROUTING_KEY }}
          MARTFLOW_PAGER_URL: ${{ secrets.MARTFLOW_PAGER_URL }}
          MARTFLOW_DEAD_MANS_SWITCH_URL: ${{ secrets.MARTFLOW_DEAD_MANS_SWITCH_URL }}
        run: |
          if [ -n "$GCP_KEY" ]; then
            export MARTFLOW_GCP_KEY_FILE="$RUNNER_TEMP/key.json"
            printenv GCP_KEY > "$MARTFLOW_GCP_KEY_FILE"
          fi
          uv run martflow setup

      - run: uv run prefect --no-prompt deploy --all
      - run: uv run martflow doctor --target prod
