"""The viewer: a camera, layers of tiles, and what floats above them."""
