"""The decorator: hooks on the user's code, guards and replay."""
