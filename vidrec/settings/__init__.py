"""The schema of params.yaml, its loader, and the cache keys derived from it."""
