"""Runs the command line as `python -m toccf_cli`."""

from toccf_cli.cli.main import main

main()
