"""Call each operator's definition in order, and record the primitives that it makes. `model.py` starts that."""
