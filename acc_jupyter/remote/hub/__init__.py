"""On the head: takes requests from clients, fans them out to the supervisors, and journals all that comes back."""
