"""Internal. The config, the trainer and the shared update of off-policy algorithms."""
