"""The state of one traced call, which its hooks share."""
