"""Passes that remove work: unused nodes, copies, idle channels and cropped rows."""
