# `prefect deploy --all` creates these four deployments. `martflow setup` saves what they alert through.
# A project with a `name` in pyproject.toml has it in its flows' names: martflow-NAME-build-marts/daily.
name: shop

build:
  - martflow.steps.folder:
      id: project

# A worker runs the project from the folder that it was deployed from. Any other pool needs git_clone in that step's place.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ project.folder }}"
  # - prefect.deployments.steps.git_clone:
  #     repository: https://github.com/YOUR-ORG/YOUR-MARTS.git
  #     access_token: "{{ prefect.blocks.secret.martflow-repository-token }}"
  # A broken pyproject.toml keeps Prefect itself from starting. This step pages with the cause and the commit.
  - martflow.steps.check_settings:
      directory: "{{ directory }}"

definitions:
  # A deployment names its target, so that it never succeeds on a throwaway DuckDB by accident.
  parameters: &parameters
    target: prod
  work_pool: &work_pool
    name: martflow
    job_variables:
      timeout: 43200  # seconds after which a managed or Cloud Run pool kills a run. A process pool ignores it.
      env:
        DO_NOT_TRACK: "1"
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"

# The tag martflow has a run's heartbeats watched. martflow-on-call gives it pages, deadlines and the SLA.
deployments:
  - name: daily
    description: Builds every mart, each as soon as its own parents are done. Retry resumes it.
    entrypoint: flows/daily_build.py:build_marts
    tags: [martflow, martflow-on-call]
    parameters: *parameters
    work_pool: *work_pool
    concurrency_limit: 1
    schedules:
      - cron: "0 3 * * *"
        timezone: Asia/Tokyo  # as in pyproject.toml

  - name: recovery
    description: Rebuilds what did not succeed for a date, also beside a daily run that is still waiting.
    entrypoint: flows/daily_build.py:build_marts
    tags: [martflow, martflow-on-call]
    parameters:
      <<: *parameters
      resume: true
    work_pool: *work_pool

  - name: backfill
    description: Rebuilds a range of dates. Given no dates, it repairs what is missing or stale. It pages nobody.
    entrypoint: flows/backfill_dates.py:backfill
    tags: [martflow]
    parameters: *parameters
    work_pool: *work_pool
    concurrency_limit: 1

  - name: watchdog
    description: Alerts on deadlines whose run never started or has died, and pings the dead man's switch.
    entrypoint: flows/deadline_watchdog.py:watchdog
    tags: [martflow]
    parameters: *parameters
    work_pool: *work_pool
    concurrency_limit: {limit: 1, collision_strategy: CANCEL_NEW}
    schedules:
      # Just after a deadline at 07:00, and every 6 hours for the dead man's switch. `martflow doctor` prints the
      # cron for your own deadlines. Where runs cost nothing, "2,17,32,47 * * * *" covers them all.
      - cron: "2 1,7,13,19 * * *"
        timezone: Asia/Tokyo
