"""Internal. What a policy computes: architecture, encoders, distributions and statistics."""
