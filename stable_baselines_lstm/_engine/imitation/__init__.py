"""Internal. Learning from logs and from a teacher."""
