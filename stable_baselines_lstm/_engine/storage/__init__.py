"""Internal. Our files, as JSON and arrays."""
