"""clusterkit beside its peers, on the lab. Run it as `./dev bench [NAME...]`."""
