"""The workshop: specs, trials, statistics, search and promotion."""
