"""Logging, processes, devices, atomic writes and locks."""
