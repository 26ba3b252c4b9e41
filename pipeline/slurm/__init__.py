"""Dask workers as Slurm jobs."""
