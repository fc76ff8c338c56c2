"""Internal. Learning: masked losses, and the updates built from them."""
