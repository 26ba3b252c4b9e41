"""Assigning samples to training, validation and test subsets."""
