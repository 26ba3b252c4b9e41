"""Bouts: their decoding from per-step scores, and their comparison."""
