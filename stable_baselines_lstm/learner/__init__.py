"""Internal. Learning, in TensorFlow: masked losses and the updates built from them."""
