"""Write the quantised model, once each tensor's precision is chosen."""
