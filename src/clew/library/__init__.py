"""The Markdown tree: its entries, the operations that change them, and their lifecycle."""
