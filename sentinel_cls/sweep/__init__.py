"""Searches over settings, and cross-validation."""
