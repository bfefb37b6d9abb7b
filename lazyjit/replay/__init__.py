"""Replay: repeat a traced call without running its body, for as long as its guards pass."""
