"""The saved model directory: its metadata, writer, archive and export."""
