"""Imagery and labels -> one cache of chips, with splits. No torch."""
