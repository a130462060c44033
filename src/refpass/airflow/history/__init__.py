"""Earlier runs: which they are, what they stored, and how long that is needed."""
