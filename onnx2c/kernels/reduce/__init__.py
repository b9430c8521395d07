"""Pools of int8, and sums over the image."""
