"""Regions, edits, tracing, the store and file formats. No torch."""
