"""Ranking, calibration, thresholds and intervals."""
