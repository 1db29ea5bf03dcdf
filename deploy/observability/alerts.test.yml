# promtool test rules alerts.test.yml. Each alert is quiet at first, and then fires.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="skillway", service="registry", instance="a"}', values: 1x10 0x20}
    alert_rule_test:
      - {alertname: SkillwayTargetDown, eval_time: 14m}
      - alertname: SkillwayTargetDown
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: ticket, job: skillway, service: registry, instance: a}
            exp_annotations:
              summary: "The registry at a does not answer."
              runbook: runbook.md#skillwaytargetdown
  - interval: 1m
    input_series:
      - {series: 'up{job="skillway", service="router", instance="a"}', values: 0x30}
      - {series: 'up{job="skillway", service="router", instance="b"}', values: 1x10 0x20}
    alert_rule_test:
      - {alertname: SkillwayNoRouter, eval_time: 10m}
      - alertname: SkillwayNoRouter
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: "No router is up."
              runbook: runbook.md#skillwaynorouter
  - interval: 1m
    input_series:
      - {series: 'skillway_requests_total{skill="a", status="200"}', values: 0+90x40}
      - {series: 'skillway_requests_total{skill="a", status="502"}', values: 0x10 10+10x30}
      - {series: 'skillway_requests_total{skill="refused", status="400"}', values: 0+90x40}
      - {series: 'skillway_requests_total{skill="rare", status="502"}', values: 0+1x40}
    alert_rule_test:
      - {alertname: SkillwaySkillFailing, eval_time: 12m}
      - alertname: SkillwaySkillFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: page, skill: a}
            exp_annotations:
              summary: "a fails 10% of its requests."
              runbook: runbook.md#skillwayskillfailing
  - interval: 1m
    input_series:
      - {series: 'skillway_requests_total{code="INTERNAL"}', values: 0x10 1x10}
      - {series: 'skillway_requests_total{code="TIMEOUT"}', values: 0+5x20}
    alert_rule_test:
      - {alertname: SkillwayInternalErrors, eval_time: 10m}
      - alertname: SkillwayInternalErrors
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: "Routers fail requests through a fault of their own."
              runbook: runbook.md#skillwayinternalerrors
  - interval: 1m
    input_series:
      - {series: 'skillway_request_duration_seconds_bucket{kind="call", skill="a", le="2.5"}', values: 0+10x10 100x40}
      - {series: 'skillway_request_duration_seconds_bucket{kind="call", skill="a", le="10"}', values: 0+10x50}
      - {series: 'skillway_request_duration_seconds_bucket{kind="call", skill="a", le="+Inf"}', values: 0+10x50}
    alert_rule_test:
      - {alertname: SkillwaySkillSlow, eval_time: 20m}
      - alertname: SkillwaySkillSlow
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: ticket, skill: a}
            exp_annotations:
              summary: "A tenth of the calls to a take over 2.5 s."
              runbook: runbook.md#skillwayskillslow
  - interval: 1m
    input_series:
      - {series: 'skillway_breaker_open{skill="a", version="1"}', values: 0x10 1x20}
      - {series: 'skillway_requests_total{skill="a", version="1"}', values: 0+5x30}
      - {series: 'skillway_breaker_open{skill="idle", version="1"}', values: 1x30}
    alert_rule_test:
      - {alertname: SkillwayBreakerOpen, eval_time: 13m}
      - alertname: SkillwayBreakerOpen
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: page, skill: a, version: "1"}
            exp_annotations:
              summary: "Calls to a@1 are paused."
              runbook: runbook.md#skillwaybreakeropen
  - interval: 1m
    input_series:
      - {series: 'skillway_limited_total{limit="overload"}', values: 0x10 600+600x20}
      - {series: 'skillway_limited_total{limit="caller_rate"}', values: 0+600x30}
    alert_rule_test:
      - {alertname: SkillwayOverloaded, eval_time: 10m}
      - alertname: SkillwayOverloaded
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: "Routers shed requests."
              runbook: runbook.md#skillwayoverloaded
  - interval: 1m
    input_series:
      - {series: 'skillway_shared_state_up{instance="a"}', values: 1x20}
      - {series: 'skillway_shared_state_up{instance="b"}', values: 1x10 0x10}
    alert_rule_test:
      - {alertname: SkillwaySharedStateDown, eval_time: 10m}
      - alertname: SkillwaySharedStateDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: "A router cannot reach the shared state, so it refuses writes."
              runbook: runbook.md#skillwaysharedstatedown
  - interval: 1m
    input_series:
      - {series: 'skillway_decisions_dropped_total{reason="full"}', values: 0x10 5+5x20}
    alert_rule_test:
      - {alertname: SkillwayDecisionsDropped, eval_time: 10m}
      - alertname: SkillwayDecisionsDropped
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: ticket, reason: full}
            exp_annotations:
              summary: "Decisions are not reaching the log (full)."
              runbook: runbook.md#skillwaydecisionsdropped
  - interval: 1m
    input_series:
      - {series: 'skillway_routing_outcomes_total{outcome="call"}', values: 0+10x120}
      - {series: 'skillway_routing_outcomes_total{outcome="no_match"}', values: 0+1x40 50+10x80}
    alert_rule_test:
      - {alertname: SkillwayUnmetSentences, eval_time: 40m}
      - alertname: SkillwayUnmetSentences
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: "50% of sentences match no skill."
              runbook: runbook.md#skillwayunmetsentences
  - interval: 1m
    input_series:
      - {series: 'skillway_routing_outcomes_total{outcome="confirm"}', values: 0+10x120}
      - {series: 'skillway_routing_outcomes_total{outcome="declined"}', values: 0+1x40 45+5x80}
    alert_rule_test:
      - {alertname: SkillwayConfirmationsDeclined, eval_time: 40m}
      - alertname: SkillwayConfirmationsDeclined
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: "Users decline 50% of what they are asked."
              runbook: runbook.md#skillwayconfirmationsdeclined
  - interval: 1m
    input_series:
      - {series: 'skillway_routing_degraded', values: 1x5 0x5 1x30}
    alert_rule_test:
      - {alertname: SkillwayRoutingDegraded, eval_time: 20m}
      - alertname: SkillwayRoutingDegraded
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: "A router routes by keywords, since it cannot use its model."
              runbook: runbook.md#skillwayroutingdegraded
  - interval: 1m
    input_series:
      - {series: 'skillway_emergency{mode="off"}', values: 1x70 0x70}
      - {series: 'skillway_emergency{mode="handoff"}', values: 0x70 1x70}
    alert_rule_test:
      - {alertname: SkillwayEmergencyOn, eval_time: 100m}
      - alertname: SkillwayEmergencyOn
        eval_time: 135m
        exp_alerts:
          - exp_labels: {severity: ticket, mode: handoff}
            exp_annotations:
              summary: "The emergency switch has been at handoff for an hour."
              runbook: runbook.md#skillwayemergencyon
  - interval: 1m
    input_series:
      - {series: 'skillway_registry_following{instance="a"}', values: 0x20}
      - {series: 'skillway_registry_following{instance="b"}', values: 1x10 0x10}
    alert_rule_test:
      - {alertname: SkillwayStoreLost, eval_time: 10m}
      - alertname: SkillwayStoreLost
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: "No registry can reach its store."
              runbook: runbook.md#skillwaystorelost
  - interval: 1m
    input_series:
      - {series: 'skillway_router_following{instance="a"}', values: 1x10 0x20}
    alert_rule_test:
      - {alertname: SkillwayRouterCutOff, eval_time: 14m}
      - alertname: SkillwayRouterCutOff
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: page, instance: a}
            exp_annotations:
              summary: "The router at a hears of no change, revoked keys included."
              runbook: runbook.md#skillwayroutercutoff
  - interval: 1m
    input_series:
      - {series: 'skillway_sync_lag_seconds', values: 45x30}
      - {series: 'skillway_routers{state="nack"}', values: 1x10 0x20}
    alert_rule_test:
      - {alertname: SkillwaySyncLag, eval_time: 10m}
      - alertname: SkillwaySyncLag
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: "A router is slow to accept changes."
              runbook: runbook.md#skillwaysynclag
  - interval: 1m
    input_series:
      - {series: 'skillway_routers{state="nack"}', values: 0x10 1x10}
      - {series: 'skillway_routers{state="current"}', values: 3x20}
    alert_rule_test:
      - {alertname: SkillwayCatalogueRejected, eval_time: 10m}
      - alertname: SkillwayCatalogueRejected
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: "A router rejects the catalogue, and serves an older one."
              runbook: runbook.md#skillwaycataloguerejected
  - interval: 1m
    input_series:
      - {series: 'skillway_versions{state="draining"}', values: 0x140}
      - {series: 'skillway_versions_awaited', values: 0x10 1x130}
    alert_rule_test:
      - {alertname: SkillwayDrainStuck, eval_time: 120m}
      - alertname: SkillwayDrainStuck
        eval_time: 135m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: "A version has been draining, or waiting for an executor, for two hours."
              runbook: runbook.md#skillwaydrainstuck
  - interval: 1m
    input_series:
      - {series: 'skillway_executor_state{state="mismatched", instance="a"}', values: 0x10 1x20}
    alert_rule_test:
      - {alertname: SkillwayExecutorMismatched, eval_time: 14m}
      - alertname: SkillwayExecutorMismatched
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: ticket, state: mismatched, instance: a}
            exp_annotations:
              summary: "The executor at a has other schemas than were published."
              runbook: runbook.md#skillwayexecutormismatched
