"""Turn a float model into the cheapest integer one that still gives its answers. `quantizer.py` has the steps."""
