"""All that is Helium, the vector extension of the Cortex-M55. `offers.py` lists it."""
