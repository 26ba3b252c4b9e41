"""The decoder subprocess, which isolates FFmpeg's crashes and hangs."""
