"""Teaching: a few strokes adapt a model in seconds, from the slide memory alone."""
