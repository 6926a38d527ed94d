"""A host is a shell that we can open. This is the only package that knows how."""
