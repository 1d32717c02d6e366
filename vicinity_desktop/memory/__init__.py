"""The per-slide cache, attention maps and ellipses. No torch."""
