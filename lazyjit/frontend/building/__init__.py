"""The helpers that rules are written with: conversions, node emitters, checks and watches."""
