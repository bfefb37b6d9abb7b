"""The rules that write machine code for each step. `operations.py` has their table."""
