"""What the notebook and the hosts agree on. A launch ships these files to its hosts."""
