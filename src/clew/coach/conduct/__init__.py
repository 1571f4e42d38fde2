"""Cues from the run itself: circling, a standing ask, a superseded fact, a claim to be done."""
