"""The tasks of the shipped spec `long-horizon`: questions on what was said hundreds of steps before."""
