"""The search for a better harness: proposers write candidates, which are vetted and scored on the search split."""
