"""From logs to verdicts, and the record that keeps them. Pure: no host is contacted."""
