"""Internal. The model that all algorithms share: its loop, reporting, checkpoints and pretraining."""
