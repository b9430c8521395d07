"""From a plan to NAME.h, NAME.c and NAME.json."""
