"""The notebook's end of the channel."""
