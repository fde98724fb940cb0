"""Engines turn rows and windows into weighted sums. `sums.py` holds their common interface."""
