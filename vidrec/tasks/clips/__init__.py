"""Classification of clips: one label per video."""
