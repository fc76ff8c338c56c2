"""Internal. Model files and checkpoints."""
