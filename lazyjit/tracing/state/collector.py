"""The old home of `lazyjit.collector`."""

from lazyjit.collector import resume as resume
