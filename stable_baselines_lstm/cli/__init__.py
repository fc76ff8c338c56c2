"""Internal. The `sb-lstm` command. Its options and files are public; these modules are not."""

from .dispatch import main

__all__ = ["main"]
