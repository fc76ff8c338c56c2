"""Internal. The group of processes, and Adam across it."""
