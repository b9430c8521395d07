"""Passes that join several nodes into one Map or one layer."""
