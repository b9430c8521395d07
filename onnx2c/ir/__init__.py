"""Dimensions, scalar expressions, primitives and graphs, and their NumPy evaluator."""
