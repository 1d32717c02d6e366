"""Slide classification from a diagnosis for each slide."""
