"""Following traces as they grow, so that a page reads only what is new."""
