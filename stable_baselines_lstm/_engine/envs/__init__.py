"""Internal. Every kind of environment, behind one batched interface."""
