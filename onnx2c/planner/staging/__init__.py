"""Weights that a kernel does not simply read where they lie: they are copied, unpacked or read into the arena first.

It also prices the waits for a serial flash, since avoiding those is one reason to stage them.
"""
