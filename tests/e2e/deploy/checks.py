"""Checks the applied resources for properties that local processes cannot demonstrate."""

import itertools

SERVICE_NAMES = ("registry", "router", "executor", "console")
COMPONENT_LABEL = "app.kubernetes.io/component"
REQUIRED_CONNECTIONS = [
    ("router", "registry", 8701),
    ("executor", "registry", 8701),
    ("console", "registry", 8701),
    ("console", "router", 8700),
    ("executor", "router", 8700),
    ("etcd", "etcd", 2380),
    ("router", "shop", 8080),
    ("executor", "shop", 8081),
    ("prometheus", "registry", 8711),
    ("prometheus", "router", 8710),
    ("prometheus", "executor", 8712),
    ("prometheus", "console", 8713),
]


def find_pod(cluster, component):
    pods = (pod for pod in cluster.pods.values() if pod.labels[COMPONENT_LABEL] == component)
    return next(pods, None)


def assert_services_are_production_ready(cluster):
    budgets = cluster.list_resources("poddisruptionbudgets")
    autoscalers = cluster.list_resources("horizontalpodautoscalers")
    scale_targets = [autoscaler["spec"]["scaleTargetRef"]["name"] for autoscaler in autoscalers]
    for service_name in SERVICE_NAMES:
        pod = find_pod(cluster, service_name)
        assert {"startupProbe", "readinessProbe", "livenessProbe"} <= pod.container.keys()
        assert pod.container["lifecycle"]["preStop"]
        assert pod.container["resources"]["requests"].keys() == {"cpu", "memory"}
        assert pod.spec["topologySpreadConstraints"]
        assert sum(_is_selected(budget["spec"]["selector"], pod.labels) for budget in budgets) == 1
        assert scale_targets.count(pod.name) == 1


def assert_ingress_only_from(cluster, target_component, port, *expected_sources):
    """Assert that only `expected_sources` can connect to `port` of `target_component`."""
    policies = cluster.list_resources("networkpolicies")
    target = find_pod(cluster, target_component)
    # None represents a pod in another namespace, to which none of these policies applies.
    sources = [
        pod for pod in (*cluster.pods.values(), None) if _can_connect(policies, pod, target, port)
    ]
    assert {pod and pod.labels[COMPONENT_LABEL] for pod in sources} == set(expected_sources)


def assert_egress_only_from(cluster, port, *expected_sources):
    """Assert that only `expected_sources` can connect to `port` outside the namespace."""
    policies = cluster.list_resources("networkpolicies")
    sources = [pod for pod in cluster.pods.values() if _can_connect(policies, pod, None, port)]
    assert {pod.labels[COMPONENT_LABEL] for pod in sources} == set(expected_sources)


def assert_required_connections_are_allowed(cluster):
    policies = cluster.list_resources("networkpolicies")
    for source_component, target_component, port in REQUIRED_CONNECTIONS:
        source = find_pod(cluster, source_component)
        target = find_pod(cluster, target_component)
        if source and target:
            assert _can_connect(policies, source, target, port), (source.name, target.name, port)


def _can_connect(policies, source, target, port):
    container_ports = target.container["ports"] if target else ()
    port_names = [entry["name"] for entry in container_ports if entry["containerPort"] == port]
    port_aliases = {port, *port_names}
    is_egress_allowed = _is_allowed(
        policies, direction="egress", pod=source, peer=target, port_aliases=port_aliases
    )
    return is_egress_allowed and _is_allowed(
        policies, direction="ingress", pod=target, peer=source, port_aliases=port_aliases
    )


def _is_allowed(policies, *, direction, pod, peer, port_aliases):
    """Return whether `policies` allow traffic in `direction` between `pod` and `peer`.

    As NetworkPolicy specifies, a pod is subject to the union of the rules of the policies that
    select it, and is unrestricted if no policy selects it.
    """
    specs = [
        policy["spec"] for policy in policies if direction.title() in policy["spec"]["policyTypes"]
    ]
    matching_specs = [
        spec for spec in specs if pod and _is_selected(spec["podSelector"], pod.labels)
    ]
    rules = itertools.chain.from_iterable(spec.get(direction, ()) for spec in matching_specs)
    return not matching_specs or any(_is_rule_match(rule, peer, port_aliases) for rule in rules)


def _is_rule_match(rule, peer, port_aliases):
    def is_port_match(rule_port):
        if "endPort" in rule_port:
            allowed_ports = range(rule_port["port"], rule_port["endPort"] + 1)
        else:
            allowed_ports = [rule_port["port"]]
        is_tcp = rule_port["protocol"] == "TCP"
        return is_tcp and any(alias in allowed_ports for alias in port_aliases)

    rule_peers = rule.get("from") or rule.get("to") or ()
    selectors = [entry["podSelector"] for entry in rule_peers if entry.keys() == {"podSelector"}]
    is_peer_match = not rule_peers or (
        peer and any(_is_selected(selector, peer.labels) for selector in selectors)
    )
    return is_peer_match and any(map(is_port_match, rule["ports"]))


def _is_selected(selector, labels):
    assert "matchExpressions" not in selector
    return selector.get("matchLabels", {}).items() <= labels.items()
