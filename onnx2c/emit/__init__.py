"""Functions for the generated file, in C or in assembly, with their size, stack and time. It knows no layer."""
