"""A thread's recorded work that has not run yet, and how it is materialised."""
