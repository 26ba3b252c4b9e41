"""Reading of label files into the annotations of each video."""
