"""Prediction for new videos from a saved model, and the files that hold its results."""
