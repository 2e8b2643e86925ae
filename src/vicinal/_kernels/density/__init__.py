"""Sums of windows, and counts in bins."""
