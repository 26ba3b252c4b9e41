"""Training of heads, and of backbones end to end, independent of any workspace."""
