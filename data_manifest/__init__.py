"""Videos, label files and splits, validated and combined into one manifest."""

from data_manifest.errors import DataError

__all__ = ["DataError"]
