"""Segmenters, metrics, scoring and reports."""
