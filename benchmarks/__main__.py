"""`python -m benchmarks [NAME]...` runs the named benchmarks, or all. docs/figures.md holds their results."""

import argparse
from importlib import import_module

NAMES = (
    "commands",
    "check",
    "peers",
    "night",
    "month",
    "schedule",
    "scale",
    "suites",
    "waiting",
    "cloud",
    "outage",
    "backfill",
    "status",
    "validation",
    "loading",
    "failures",
    "catalogue",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
names = parser.parse_args().names or NAMES
if unknown := set(names) - set(NAMES):
    parser.error(f"no benchmark {min(unknown)}. There are {', '.join(NAMES)}.")
for name in names:
    benchmark = import_module(f"benchmarks.{name}")
    print(f"\n# {name}: {benchmark.__doc__.splitlines()[0]}", flush=True)
    benchmark.main()
