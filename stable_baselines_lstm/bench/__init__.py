"""Recording episodes, and reading the records."""

from .monitor import Monitor, load_results

__all__ = ["Monitor", "load_results"]
