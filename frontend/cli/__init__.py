"""The command line."""

from frontend.cli.app import main

__all__ = ["main"]
