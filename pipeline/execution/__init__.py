"""Execution of jobs in this process or on Dask workers."""
