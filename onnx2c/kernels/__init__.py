"""Kernels: for each, when it applies, what it costs, and the C that it writes."""
