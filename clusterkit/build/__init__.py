"""Compile once, for the GPUs that are there, and put the result on every node."""
