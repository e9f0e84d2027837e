"""Holds `serving`, which logged MLflow models name by this path."""
