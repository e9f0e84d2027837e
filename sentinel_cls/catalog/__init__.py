"""Imagery from a STAC catalogue, for the ground around labels or for an area."""
