"""What the rules of operations are written with."""
