"""Internal. The config and the trainer of on-policy algorithms."""
