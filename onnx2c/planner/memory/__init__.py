"""Give every buffer an address: how long it lives, what it may share bytes with, and how it is aligned."""
