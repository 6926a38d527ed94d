"""The plan model, and a reader for each format."""
