"""Rate limits, token budgets, load shedding and circuit breakers."""
