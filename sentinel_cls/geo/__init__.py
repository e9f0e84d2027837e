"""Pixel grids, vector files and overlap on the ground."""
