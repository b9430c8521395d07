"""Passes that let a run change its state where it lies."""
