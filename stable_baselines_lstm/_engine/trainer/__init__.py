"""Internal. The trainer: a model's config, network, environments and state."""
