"""A study in words and pictures. Nothing here computes a figure.

answers   the findings in plain words, for the rows      the user's own rows, as small tables
charts    which pictures a study gets
page      one HTML file that needs nothing else
pictures  Matplotlib figures as files
"""
