"""The window in which a model is trained."""
