"""The commands of `vidrec`."""
