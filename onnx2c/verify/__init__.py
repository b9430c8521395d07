"""Run generated code on the host or on QEMU, and compare it with a reference."""
