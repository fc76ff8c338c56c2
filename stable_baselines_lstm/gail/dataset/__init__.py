"""Recording an expert, and reading the recording."""
