"""What TensorFlow differentiates. It is imported only to be compiled, so the updates name it by a `Deferred`."""
