"""The tables and pages of `vidrec agreement` and `vidrec summarize`, built from label files."""
