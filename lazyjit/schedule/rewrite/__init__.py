"""Stage 1: rewrite a graph into the form that fusion expects."""
