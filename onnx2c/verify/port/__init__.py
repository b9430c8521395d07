"""Run a model on a board, through a serial port and the `NAME_serve` of its firmware."""
