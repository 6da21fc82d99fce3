"""Styles: their files, colour statistics, consistency filter and training."""
