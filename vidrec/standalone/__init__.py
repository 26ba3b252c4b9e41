"""Extracting flow and features from files and directories, without a workspace."""
