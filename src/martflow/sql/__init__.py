"""Internal. Reads BigQuery SQL: its statements, the tables it names, and what its names and types are.

One resolver serves the graph, `check`, `impact` and the local target:

- `scopes`: what each name can see. It needs no schema, so `references` tells tables from CTEs and array paths with it.
- `resolver`: what a name means, and the type of an expression. A type is UNKNOWN unless it is sure.
- `lineage`: which names are wrong, and how far a change reaches.
"""
