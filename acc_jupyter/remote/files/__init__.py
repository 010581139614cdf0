"""A host's part in `file_mounts`."""
