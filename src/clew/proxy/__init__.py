"""The proxy: the chat routes of providers, with the loop inside.

`app.py` routes a request, and `chat.py` takes it through the loop and on to the `upstream`.
"""
