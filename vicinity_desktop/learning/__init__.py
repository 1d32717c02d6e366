"""Training sets, training and metrics."""
