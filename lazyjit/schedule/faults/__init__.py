"""Stage 4: add the tests for floating-point faults."""
