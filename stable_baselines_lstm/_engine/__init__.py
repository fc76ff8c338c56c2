"""Internal. Nothing below here is part of the API."""
