"""Reading, resolution, the patch grid and tissue detection. No torch."""
