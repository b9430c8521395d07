"""Helium kernels in assembly, for the loops whose speed depends on the order of their instructions."""
