"""The viewer: pages on a store, rendered on the server."""
