"""How NumPy's protocols and Python's operators reach the table of operations."""
