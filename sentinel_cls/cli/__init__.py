"""The command line. Installed scripts name `sentinel_cls.cli:main`."""

from sentinel_cls.cli.commands import app, main

__all__ = ["app", "main"]
