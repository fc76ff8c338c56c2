"""Internal. Our files and upstream's, as JSON and arrays."""
