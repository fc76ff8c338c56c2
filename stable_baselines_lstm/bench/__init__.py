"""Recording episodes, and reading the records."""

from stable_baselines_lstm.bench.monitor import Monitor, load_results

__all__ = ["Monitor", "load_results"]
