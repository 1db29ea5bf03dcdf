"""Derives `policy.sensitive` from the field names and annotations of a manifest's schemas."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from registry_svc.admission import fields
from skillway import secret_detection
from skillway.manifest.model import Manifest, Schema

MAX_PATH_COUNT = 100
"""The limit per schema. At this limit or `MAX_PATH_DEPTH`, a parent replaces its descendants."""
MAX_PATH_DEPTH = 12
MAX_STEP_CHARACTERS = 70

type Identity = frozenset[int]
type Steps = tuple[str, ...]


@dataclass
class _Node:
    """One value that a schema describes. Its children are indexed by their path step."""

    children: list[tuple[str, Identity]] = field(default_factory=list)
    sensitive_steps: list[str] = field(default_factory=list)


def find_sensitive_paths(manifest: Manifest) -> list[str]:
    locations = manifest.endpoint.arguments if manifest.endpoint else {}
    paths = [
        _format_step(name)
        for name, location in locations.items()
        if location.name and secret_detection.is_sensitive_name(location.name)
    ]
    paths += _find_schema_paths(manifest.input_schema)
    for path in _find_schema_paths(manifest.output_schema or {}):
        paths.append(f"result{path}" if path.startswith("[") else f"result.{path}")
    return list(dict.fromkeys(paths))


def _find_schema_paths(schema: Schema) -> list[str]:
    try:
        root = fields.SchemaGroup(schema, [schema])
        if _has_sensitive_annotation(root):
            return ["*"]
        graph = _build_graph(root)
    except fields.UnsupportedSchemaError, AttributeError, TypeError:
        # Lint does not check the keywords that the schema's own draft lacks.
        return ["*"] if _has_sensitive_field(schema) else []
    return [_join_steps(steps) for steps in _expand_paths(graph, root.identity)]


def _build_graph(root: fields.SchemaGroup) -> dict[Identity, _Node]:
    """Return the nodes from which a sensitive field is reachable."""
    graph = {root.identity: _Node()}
    parents: dict[Identity, list[Identity]] = defaultdict(list)
    queue = [root]
    for value in queue:
        if len(queue) > fields.MAX_SCHEMA_GROUPS:
            raise fields.UnsupportedSchemaError(
                f"has more than {fields.MAX_SCHEMA_GROUPS} subschemas"
            )
        identity = value.identity
        children = [
            (_format_step(name), child, _is_sensitive_field(name, child))
            for name, child in value.get_fields().items()
        ]
        children += [
            (step, child, False) for step, child in value.get_members().items() if child.nodes
        ]
        for step, child, has_sensitive_name in children:
            if has_sensitive_name or _has_sensitive_annotation(child):
                graph[identity].sensitive_steps.append(step)
                continue
            child_identity = child.identity
            graph[identity].children.append((step, child_identity))
            parents[child_identity].append(identity)
            if child_identity not in graph:
                graph[child_identity] = _Node()
                queue.append(child)
    pending = [identity for identity, node in graph.items() if node.sensitive_steps]
    relevant_nodes = {}
    while pending:
        identity = pending.pop()
        if identity not in relevant_nodes:
            relevant_nodes[identity] = graph[identity]
            pending += parents[identity]
    return relevant_nodes


def _expand_paths(graph: dict[Identity, _Node], root: Identity) -> list[Steps]:
    """Expand breadth first, so that the limits shorten only the deepest paths."""
    complete_paths: list[Steps] = []
    frontier: list[tuple[Steps, tuple[Identity, ...]]] = [((), (root,))] if graph else []
    for _ in range(MAX_PATH_DEPTH):
        level_paths: list[Steps] = []
        next_frontier = []
        for steps, ancestors in frontier:
            node = graph[ancestors[-1]]
            level_paths += ((*steps, step) for step in node.sensitive_steps)
            for step, child in node.children:
                if child in ancestors:  # A path cannot express recursion, so it ends here.
                    level_paths.append((*steps, step))
                elif child in graph:
                    next_frontier.append(((*steps, step), (*ancestors, child)))
        if len(complete_paths) + len(level_paths) + len(next_frontier) > MAX_PATH_COUNT:
            break
        complete_paths += level_paths
        frontier = next_frontier
    return [*complete_paths, *(steps for steps, _ in frontier)]


def _is_sensitive_field(name: str, value: fields.SchemaGroup) -> bool:
    """Return whether `name` denotes a secret. A boolean such as `requirePassword` does not."""
    types = [name for name in value.get_keyword_values("type") if name != "null"]
    is_flag = bool(types) and all(name in ("boolean", ["boolean", "null"]) for name in types)
    return secret_detection.is_sensitive_name(name) and not is_flag


def _has_sensitive_annotation(value: fields.SchemaGroup) -> bool:
    return "password" in value.get_keyword_values("format") or True in value.get_keyword_values(
        "writeOnly"
    )


def _has_sensitive_field(node: Any) -> bool:
    if isinstance(node, dict):
        if node.get("format") == "password" or node.get("writeOnly") is True:
            return True
        return any(map(secret_detection.is_sensitive_name, node)) or _has_sensitive_field(
            [*node.values()]
        )
    return isinstance(node, list) and any(map(_has_sensitive_field, node))


def _format_step(name: str) -> str:
    """Return `name` as a path step, or the wildcard if the path syntax cannot express it."""
    if not name or len(name) > MAX_STEP_CHARACTERS or re.search(r'"|\[\*?\]', name):
        return fields.ANY_KEY
    can_omit_quotes = re.fullmatch(r"[\w-]+", name) and name not in ("arguments", "result")
    return name if can_omit_quotes else f'"{name}"'


def _join_steps(steps: Steps) -> str:
    while steps and steps[-1] == fields.ITEM:
        steps = steps[:-1]
    path = "".join(step if step == fields.ITEM else f".{step}" for step in steps)
    return path.removeprefix(".") or fields.ANY_KEY
