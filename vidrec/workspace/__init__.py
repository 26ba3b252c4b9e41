"""A workspace's paths, labels, outputs and run history."""
