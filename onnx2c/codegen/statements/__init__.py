"""Scalar expressions, dims and loops of the IR as C statements."""
