"""Internal. Running a function of arrays fast: TensorFlow traces it, and a backend makes it machine code."""
