"""Facts about real arrays, plain arguments and the user's code. Nothing here is lazy."""
