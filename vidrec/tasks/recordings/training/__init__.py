"""Training of the heads for recordings."""
