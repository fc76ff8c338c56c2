"""Internal. What a policy computes: architecture, encoders, the LSTM cell, distributions and statistics."""
