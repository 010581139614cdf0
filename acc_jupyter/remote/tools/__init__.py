"""Programs that scripts and mounts expect, installed in the host's folder when they are first used."""
