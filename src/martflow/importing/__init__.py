"""Writes a martflow project from a compiled dbt project. Start at `project.py`.

Each model becomes a draft, and each test a rule. `check` then tries the files, and what it refuses is left in dbt.
"""
