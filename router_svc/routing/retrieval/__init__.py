"""Retrieves and ranks the candidate skills for a sentence."""
