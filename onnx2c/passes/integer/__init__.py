"""Passes that take the floats out of a quantised model. They fix every rounding."""
