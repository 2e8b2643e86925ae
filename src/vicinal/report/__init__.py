"""A study in words and pictures. Nothing here computes a figure.

answers   the findings in plain words, for the page and the terminal alike
page      one HTML file that needs nothing else
pictures  Matplotlib figures as files
"""
