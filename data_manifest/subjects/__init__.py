"""The bounding boxes that locate each subject of a recording."""
