"""Jobs, the code that runs them on a worker, and process-wide configuration."""
