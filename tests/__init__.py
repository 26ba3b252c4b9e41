"""A regular package, so that the `tests` package that sleap-io installs does not shadow it."""
