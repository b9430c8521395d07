"""Rolled convolutions that read their shapes at run time, so that all layers of a model share one copy of the code."""
