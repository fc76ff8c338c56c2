"""The file formats behind `logger`, `bench.Monitor` and `tensorboard_log`. Internal."""
