"""Compiled loops. None allocates: callers pass every array, outputs and scratch included."""
