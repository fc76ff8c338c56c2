"""Internal. All that exists only to read the files of Stable Baselines 2."""
