"""Where the values that outlive a run are kept, and when a run may write them."""
