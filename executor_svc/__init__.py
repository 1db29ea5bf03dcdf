"""The executor: runs skill code, and reports readiness and draining."""
