"""Exact search on an NVIDIA card. Torch and Triton are imported only once a card is asked for.

devices  which devices there are, and what each can search
engine   which queries go to the card, and measuring the pairs that it lists
card     the rows on the card: shards, their codes, and the memory for them
listing  the pairs of a batch, within a budget of host memory
tiling   codes, groups and margins
screen   the screen itself, in Torch
kernels  its loops, in Triton
"""
