"""Measurements of generated code on QEMU, and of the compiler. Run each from the top folder, with `python -m`."""
