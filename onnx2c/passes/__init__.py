"""Rewrites of a program, one a file. `pipeline` gives their order."""
