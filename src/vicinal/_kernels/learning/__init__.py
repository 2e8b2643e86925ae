"""Votes, the choice of k, learned metrics and editing."""
