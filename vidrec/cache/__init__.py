"""The cached stages: which entries a workspace requires, and how they are computed."""
