"""Bring up, test and debug GPU clusters. `clusterkit.session.Session` is the way in from Python."""

__version__ = "0.1.0"
