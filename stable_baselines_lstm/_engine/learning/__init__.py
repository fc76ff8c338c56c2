"""Internal. What algorithms are made of: the training state, masked means across ranks, and descent along them."""
