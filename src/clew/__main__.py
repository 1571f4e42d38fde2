"""Run the `clew` command."""

from clew.ui.cli import main

main()
