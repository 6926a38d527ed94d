"""Start cases through our own connections, watch them, and judge them."""
