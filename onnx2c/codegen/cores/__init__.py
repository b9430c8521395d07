"""What `--cores 2` adds to the C: the jobs, and a ready-made function that runs them."""
