"""Reading videos. FFmpeg runs in a child process, so that a hang or a crash costs one video."""
