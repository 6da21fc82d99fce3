"""Conversion of frames to scene graphs, and samplers over graphs."""
