"""Slips: learning them from every run of a store, foreseeing them, and telling what put them right."""
