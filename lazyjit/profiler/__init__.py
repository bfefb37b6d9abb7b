"""`with lazyjit.profile() as p`: where the time goes, by phase, kernel, line and operation."""

from lazyjit.profiler.recording import Profile, profile

__all__ = ["Profile", "profile"]
