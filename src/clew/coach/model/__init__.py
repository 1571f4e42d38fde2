"""The coach with a model: at an event it may remind, and then edits the run's bank in the background."""
