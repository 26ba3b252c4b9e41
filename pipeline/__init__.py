"""The command-line interface, job execution with Dask, and terminal output."""
