"""Language models: one way to call them, with a cap on spending and a record of each request.

Read `model.py` (the door), then `conversation.py` (the loop) and `sending.py` (one request, with its retries).
`calls.py` is the record, from which `budget.py` counts.
"""
