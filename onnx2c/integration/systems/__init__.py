"""What is particular to each build system. The folder above has what they share."""
