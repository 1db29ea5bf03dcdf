"""Runs skill code on an event loop, in threads or in worker processes."""
