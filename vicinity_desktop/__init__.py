"""Vicinity: pre-annotate whole-slide images, correct the outlines, export them to QuPath."""

import os

# OpenMP's threads spin while they wait. On a busy machine that makes training tens of times slower.
os.environ.setdefault("GOMP_SPINCOUNT", "2000")
