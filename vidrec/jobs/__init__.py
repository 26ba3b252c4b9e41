"""Dask preloads. Users name these modules on the command line of their workers."""
