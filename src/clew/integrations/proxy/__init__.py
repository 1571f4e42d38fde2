"""The proxy: the chat routes of providers, with the loop inside.

`app.py` routes a request and takes it through the loop, and `chat.py` sends it on to the `upstream`.
"""
