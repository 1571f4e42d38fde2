"""What a person uses: the `clew` command (`cli/`) and the viewer in a browser (`viewer/`)."""
