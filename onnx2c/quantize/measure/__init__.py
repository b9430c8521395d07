"""Run models on the user's data, and measure their ranges and their errors."""
