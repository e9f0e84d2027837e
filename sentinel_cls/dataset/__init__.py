"""Labelled samples -> splits, and a cache of chips. No torch."""
