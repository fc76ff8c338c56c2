"""Internal. Acting: environment adapters, the collector, advantages, and cutting into sequences."""
