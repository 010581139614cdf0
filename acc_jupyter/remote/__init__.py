"""The code that runs on the hosts. The notebook ships it there at each launch, so both ends start out alike."""
