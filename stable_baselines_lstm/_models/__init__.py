"""Internal. The base classes of the algorithms: upstream's model API, over the engine."""
