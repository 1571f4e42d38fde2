"""A run's observations, drawn from its steps with no model. Start at `ledger.py`.

`voices` tells whose words a step holds, with `pastes` and `lead_ins` for what the user only handed over.
`prose` reads what was said, and `actions` and `results` what was done.
`revisions` notices a changed statement as it comes; `rivals` looks again, once a question names the subject.
An `episode` is a whole run in a few lines.
"""
