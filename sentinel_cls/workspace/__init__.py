"""A work directory's caches and runs, found by identity, and their record in MLflow."""
