"""Stage 3: give each stored value its memory."""
