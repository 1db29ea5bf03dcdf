"""Runs the `skillway` command as `python -m skillway_cli`."""

from skillway_cli.main import main

main()
