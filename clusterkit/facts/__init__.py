"""What a node is: probes (a command and a pure parser each), and the checks over them."""
