"""All that is PIE, the vector extension of the ESP32-S3. `offers.py` lists it."""
