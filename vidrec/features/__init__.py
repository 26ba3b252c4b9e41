"""Feature extraction from videos: sampling, cropping, encoding and storage."""
