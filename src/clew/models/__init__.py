"""The models that Clew can use, and works without: encoders and rerankers, and language models.

`encoders.py` loads an encoder or a reranker. A BERT checkpoint is converted once (`conversion.py`)
and run by `bert.py`; `external.py` has the other kinds. `llm.py` is the entry point to a language model,
`conversation.py` its loop, `clients.py` its connection, and `calls.py` the record and the daily cap.
"""
