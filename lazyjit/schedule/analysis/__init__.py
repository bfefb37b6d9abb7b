"""What all of the scheduler's passes ask about a graph."""
