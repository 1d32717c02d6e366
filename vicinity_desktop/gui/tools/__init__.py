"""The tools that a hand works with on the slide."""
