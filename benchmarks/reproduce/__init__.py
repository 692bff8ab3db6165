"""Reproduce the results in `docs/results.md` on ABIDE I."""
