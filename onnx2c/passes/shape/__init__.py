"""Passes that give each layer the shape that its kernels need. They run last."""
