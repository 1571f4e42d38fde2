"""The checks that a person has made of lessons, which stop a call where the rest of the coach only warns.

`enforcing.py` is the cue, and `matching.py` says whether a call meets a check.
"""
