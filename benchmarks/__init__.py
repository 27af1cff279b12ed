"""Measurements of accuracy and speed, whose results are in the manual."""
