"""The streaming engine, and the segmentation of one slide from start to finish."""
