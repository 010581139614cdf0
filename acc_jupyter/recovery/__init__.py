"""`recover: true`: notices that a cluster is lost, and builds it again."""
