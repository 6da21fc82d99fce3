"""Batches (synthetic datasets of generated images and their masks) and their export formats."""
