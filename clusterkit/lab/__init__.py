"""A real cluster on one machine. The rest of clusterkit sees only its hostfile and ssh config."""
