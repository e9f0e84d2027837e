"""Folders, tables and vector files -> labelled samples."""
