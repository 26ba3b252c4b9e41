"""Finding video files, and matching the names in label files to them."""
