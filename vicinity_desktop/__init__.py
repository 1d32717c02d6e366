"""Vicinity: pre-annotate whole-slide images, correct the outlines, export them to QuPath."""
