"""Files on disk: HDF5, tensors, the cache layout, and the paths under artifacts/."""
