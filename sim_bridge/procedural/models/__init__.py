"""Untextured mesh models; only their silhouettes matter. Axes: x forward, y left, z up from the ground, in metres.

A public factory's name, without `make_`, is the seed purpose of its variants. Renaming it changes the frames.
"""
