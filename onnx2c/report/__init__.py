"""Views of a model and its plan, for the terminal, for scripts and for a browser."""
