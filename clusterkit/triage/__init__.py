"""Find the bad node or link."""
