"""How results and live output look, in HTML and in plain text."""
