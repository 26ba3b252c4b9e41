"""Segmentation of recordings into bouts, which may overlap."""
