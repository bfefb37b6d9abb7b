"""Find a function's source, and recompile it with a hook on each load, store, operator and call."""
