"""Internal. Tells what is out of date. It is pure: it runs no query, and reads no clock but for versions.

A partition is a function of what it read, as a file is in `make`. Read the modules in this order:

1. `partitions`: the units that a mart writes, and the run date that each belongs to.
2. `inputs`, `definitions`, `uses`, `reads` and `partition_reads`: what the SQL says that a partition reads.
3. `digests`: the counts and hashes that stand for those rows, and how two of them compare.
4. `receipts`: what a write leaves behind.
5. `verdicts`: the states, and the reasons for leaving a date as it is.
6. `ledgers` and `tables`: the verdict on each partition of an incremental mart, and on any other mart.
7. `holds`: whether building a past partition would lose anything.
8. `survey`: all that for a whole graph, parents first, from the `facts` that a run supplies.
"""
