# Holds the martflow that pyproject.toml pins, and nothing of the project: each run clones the repository.
FROM python:3.12-slim

RUN apt-get update && apt-get install --yes --no-install-recommends git && rm -rf /var/lib/apt/lists/*
RUN pip install --no-cache-dir "uv>=0.13,<0.14"

WORKDIR /opt/marts
# The brackets make the lock file optional.
COPY pyproject.toml uv.loc[k] ./
RUN uv sync --no-cache --no-dev --no-install-project --compile-bytecode
ENV PATH=/opt/marts/.venv/bin:$PATH DO_NOT_TRACK=1

RUN useradd --create-home martflow
USER martflow
WORKDIR /home/martflow
# For a process pool. Cloud Run gives each run a command of its own.
CMD ["prefect", "worker", "start", "--pool", "martflow"]
