"""Internal. Settings: how they are declared, checked, scheduled and saved."""
