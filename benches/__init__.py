"""Every interface beside its peers: see README.md in this directory."""
