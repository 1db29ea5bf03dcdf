"""Uses the routing decision offline, for evaluation, replay, regression cases and misroutes."""
