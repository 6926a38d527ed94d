"""Host lists, as people write them."""
