"""Backends run graphs. Each is a package here, imported when it is first used."""
