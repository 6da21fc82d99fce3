"""Rendering one graph, to files or to arrays."""
