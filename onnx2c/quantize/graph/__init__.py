"""The float model: how it is brought into shape, and what can be asked of its nodes."""
