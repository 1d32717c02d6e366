"""Annotation files: QuPath GeoJSON in and out, ASAP and ImageScope XML in."""
