"""The back end that keeps a store in local files. Nothing outside `store/` imports it."""
