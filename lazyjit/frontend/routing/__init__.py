"""The way from a call of a NumPy function to its rule, or else to NumPy."""
