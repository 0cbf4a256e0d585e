"""Parsers of the label files that annotation tools write."""
