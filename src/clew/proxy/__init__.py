"""The proxy: the chat routes of providers, with the loop inside."""
