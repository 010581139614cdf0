"""What the notebook and the hosts agree on. Both ends run these same files."""
