"""What a CPU can do, and what a board or linker script offers."""
