"""Encoders and rerankers, which recall can do without. Language models are in `llm/`.

Read `encoders.py` first. A BERT checkpoint is fetched (`hub.py`), converted once to an int8 ONNX graph
(`conversion.py`, `graph.py`) and run by `bert.py`. `endpoint.py` and `custom.py` are the other two kinds of model.
"""
