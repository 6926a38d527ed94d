"""Tables, pages and files, made from a record alone."""
