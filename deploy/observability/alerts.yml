# Each alert has an entry in runbook.md, under its own name.
groups:
  - name: skillway
    rules:
      - alert: SkillwayTargetDown
        expr: up{job="skillway"} == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The {{ $labels.service }} at {{ $labels.instance }} does not answer."
          runbook: runbook.md#skillwaytargetdown
      - alert: SkillwayNoRouter
        expr: absent(up{job="skillway", service="router"} == 1)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "No router is up."
          runbook: runbook.md#skillwaynorouter
      - alert: SkillwaySkillFailing
        expr: |
          sum by (skill) (rate(skillway_requests_total{status=~"5..", skill!=""}[5m]))
            / sum by (skill) (rate(skillway_requests_total[5m])) > 0.05
          and sum by (skill) (increase(skillway_requests_total{status=~"5.."}[5m])) >= 10
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.skill }} fails {{ $value | humanizePercentage }} of its requests."
          runbook: runbook.md#skillwayskillfailing
      - alert: SkillwayInternalErrors
        expr: sum(increase(skillway_requests_total{code="INTERNAL"}[10m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "Routers fail requests through a fault of their own."
          runbook: runbook.md#skillwayinternalerrors
      - alert: SkillwaySkillSlow
        expr: |
          histogram_quantile(0.9, sum by (skill, le) (
            rate(skillway_request_duration_seconds_bucket{kind=~"call|route", skill!=""}[5m]))) > 2.5
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "A tenth of the calls to {{ $labels.skill }} take over 2.5 s."
          runbook: runbook.md#skillwayskillslow
      - alert: SkillwayBreakerOpen
        expr: |
          max by (skill, version) (skillway_breaker_open) == 1
          and on (skill, version) sum by (skill, version) (rate(skillway_requests_total[5m])) > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Calls to {{ $labels.skill }}@{{ $labels.version }} are paused."
          runbook: runbook.md#skillwaybreakeropen
      - alert: SkillwayOverloaded
        expr: sum(rate(skillway_limited_total{limit="overload"}[5m])) > 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Routers shed requests."
          runbook: runbook.md#skillwayoverloaded
      - alert: SkillwaySharedStateDown
        expr: min(skillway_shared_state_up) == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "A router cannot reach the shared state, so it refuses writes."
          runbook: runbook.md#skillwaysharedstatedown
      - alert: SkillwayDecisionsDropped
        expr: sum by (reason) (increase(skillway_decisions_dropped_total[10m])) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Decisions are not reaching the log ({{ $labels.reason }})."
          runbook: runbook.md#skillwaydecisionsdropped
      - alert: SkillwayUnmetSentences
        expr: |
          sum(rate(skillway_routing_outcomes_total{outcome="no_match"}[30m]))
            / sum(rate(skillway_routing_outcomes_total[30m])) > 0.4
          and sum(increase(skillway_routing_outcomes_total[30m])) >= 100
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value | humanizePercentage }} of sentences match no skill."
          runbook: runbook.md#skillwayunmetsentences
      - alert: SkillwayConfirmationsDeclined
        expr: |
          sum(rate(skillway_routing_outcomes_total{outcome="declined"}[30m]))
            / sum(rate(skillway_routing_outcomes_total{outcome=~"confirm|clarify"}[30m])) > 0.3
          and sum(increase(skillway_routing_outcomes_total{outcome="declined"}[30m])) >= 20
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "Users decline {{ $value | humanizePercentage }} of what they are asked."
          runbook: runbook.md#skillwayconfirmationsdeclined
      - alert: SkillwayRoutingDegraded
        expr: max(skillway_routing_degraded) == 1
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "A router routes by keywords, since it cannot use its model."
          runbook: runbook.md#skillwayroutingdegraded
      - alert: SkillwayEmergencyOn
        expr: max by (mode) (skillway_emergency{mode!="off"}) == 1
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "The emergency switch has been at {{ $labels.mode }} for an hour."
          runbook: runbook.md#skillwayemergencyon
      - alert: SkillwayStoreLost
        expr: max(skillway_registry_following) == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "No registry can reach its store."
          runbook: runbook.md#skillwaystorelost
      - alert: SkillwayRouterCutOff
        expr: skillway_router_following == 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "The router at {{ $labels.instance }} hears of no change, revoked keys included."
          runbook: runbook.md#skillwayroutercutoff
      - alert: SkillwaySyncLag
        expr: max(skillway_sync_lag_seconds) > 30 and max(skillway_routers{state="nack"}) == 0
        for: 2m
        labels: {severity: ticket}
        annotations:
          summary: "A router is slow to accept changes."
          runbook: runbook.md#skillwaysynclag
      - alert: SkillwayCatalogueRejected
        expr: max(skillway_routers{state="nack"}) > 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "A router rejects the catalogue, and serves an older one."
          runbook: runbook.md#skillwaycataloguerejected
      - alert: SkillwayDrainStuck
        expr: max(skillway_versions{state="draining"}) > 0 or max(skillway_versions_awaited) > 0
        for: 2h
        labels: {severity: ticket}
        annotations:
          summary: "A version has been draining, or waiting for an executor, for two hours."
          runbook: runbook.md#skillwaydrainstuck
      - alert: SkillwayExecutorMismatched
        expr: skillway_executor_state{state="mismatched"} == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The executor at {{ $labels.instance }} has other schemas than were published."
          runbook: runbook.md#skillwayexecutormismatched
