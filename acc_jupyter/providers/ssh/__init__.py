"""Machines that the user can already log in to."""
