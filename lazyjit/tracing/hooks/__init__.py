"""What rewritten code calls in place of each load, store, operator and call."""
