"""From a program to a plan: the order of steps, the kernels, and where every byte lives."""
