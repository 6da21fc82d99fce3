"""Measurements behind the figures in docs/results.md. Run each with `python -m benchmarks.NAME`."""
