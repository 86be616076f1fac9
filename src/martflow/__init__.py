"""martflow builds data marts from plain SELECT files.

The public Python interface is the modules `martflow.flows`, `martflow.blocks` and `martflow.steps`.
Every other module is internal.
"""
