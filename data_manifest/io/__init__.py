"""File input and output, with no policy on which files may be replaced."""
