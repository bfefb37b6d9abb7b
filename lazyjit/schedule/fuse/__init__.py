"""Stage 2: decide which values are stored, and which kernel computes each."""
