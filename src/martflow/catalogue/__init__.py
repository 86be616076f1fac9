"""Internal. The static site of `martflow docs`. Start at `site.py`."""
