"""The code that runs on the hosts. The notebook ships it there, so the two ends cannot differ."""
