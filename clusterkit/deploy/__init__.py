"""Containers, uploads and set-up: the places where builds and cases run."""
