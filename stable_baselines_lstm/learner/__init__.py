"""Internal. Learning, in TensorFlow under XLA: masked losses and the updates built from them."""
