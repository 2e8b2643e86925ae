"""Every public name on awkward tables of three sizes.

cases       what is called: a line or more for each name
baselines   what it is compared with
awkward     the tables
meter       time and peak memory, under a cap
section     runs the cases and prints them
"""
