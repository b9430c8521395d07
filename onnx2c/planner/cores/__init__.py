"""What `--cores 2` adds to the planner: the ways to give half of a step to a second core."""
