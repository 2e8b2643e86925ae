"""Distances, the screens that rule rows out, and the ranking of what is left."""
