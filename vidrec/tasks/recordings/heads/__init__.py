"""The models that map a stream's features to per-step scores."""
