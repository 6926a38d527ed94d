"""Tools for the engineer on call."""
