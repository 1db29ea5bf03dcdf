"""Finds the versions whose upstream or URL the connected routers may not call."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

import msgspec

from skillway.errors import format_suggestion
from skillway.manifest.model import Endpoint, Manifest
from skillway.registry.v1 import registry_pb2 as pb
from skillway_common.api_keys import matches_any_pattern
from skillway_common.outbound import OutboundPolicy

MAX_LISTED_NAMES = 5

type Cause = Literal["unknown_upstream", "skill_not_allowed", "url_not_allowed"]


class RouterGroup(msgspec.Struct, frozen=True):
    """The routers that reported the same policy."""

    policy: OutboundPolicy
    router_ids: list[str]


class Candidate(NamedTuple):
    manifest: Manifest
    is_replacement: bool
    """Whether the request gives the version traffic, and its skill has another version."""


class _FindingKey(NamedTuple):
    cause: Cause
    target: str
    router_ids: frozenset[str]
    is_unservable: bool
    is_replacement: bool


def add_unreachable_versions(
    receipt: pb.Receipt,
    candidates: Iterable[Candidate],
    groups: Sequence[RouterGroup],
    connected_ids: Collection[str],
) -> None:
    """Add to `receipt` a finding and a note for each reason that a router cannot call a candidate.

    A connected router that is in none of `groups` is assumed to be able to call every version.
    """
    refs_by_key: dict[_FindingKey, list[str]] = defaultdict(list)
    connected_groups = [
        (group.policy, group_ids)
        for group in groups
        if (group_ids := frozenset(group.router_ids).intersection(connected_ids))
    ]
    for manifest, is_replacement in candidates:
        endpoint = manifest.http_endpoint
        if not endpoint:
            continue
        ids_by_cause: dict[Cause, frozenset[str]] = defaultdict(frozenset)
        for policy, group_ids in connected_groups:
            cause = _find_cause(policy, manifest.skill_name, endpoint)
            if cause:
                ids_by_cause[cause] |= group_ids
        is_unservable = len(frozenset().union(*ids_by_cause.values())) == len(connected_ids)
        for cause, router_ids in ids_by_cause.items():
            key = _FindingKey(
                cause, _get_target(endpoint), router_ids, is_unservable, is_replacement
            )
            refs_by_key[key].append(manifest.ref)
    upstream_names = {name for policy, _ in connected_groups for name in policy.upstreams}
    for key, refs in refs_by_key.items():
        receipt.unreachable.add(
            cause=key.cause,
            target=key.target,
            versions=refs,
            routers=sorted(key.router_ids),
            causes_outage=key.is_unservable and key.is_replacement,
        )
        receipt.notes.append(_format_note(key, refs, len(connected_ids), upstream_names))


def _find_cause(policy: OutboundPolicy, skill_name: str, endpoint: Endpoint) -> Cause | None:
    if not endpoint.upstream:
        with suppress(ValueError):
            if policy.egress.is_url_allowed(endpoint.url):
                return None
        return "url_not_allowed"
    if endpoint.upstream not in policy.upstreams:
        return "unknown_upstream"
    patterns = policy.upstreams[endpoint.upstream]
    # The lookup avoids a scan, since an import may list thousands of exact names.
    if patterns is None or skill_name in patterns or matches_any_pattern(patterns, skill_name):
        return None
    return "skill_not_allowed"


def _get_target(endpoint: Endpoint) -> str:
    """Return the upstream's name, or only the origin of the URL, whose path may have a secret."""
    url = urlsplit(endpoint.url)
    return endpoint.upstream or f"{url.scheme}://{url.netloc}"


def _format_note(
    key: _FindingKey, refs: list[str], router_count: int, upstream_names: set[str]
) -> str:
    if key.cause == "unknown_upstream":
        hint = "" if key.target in upstream_names else format_suggestion(key.target, upstream_names)
        problem = f"the upstream {key.target} is not configured{hint}"
        remedy = f"Add {key.target} to `upstreams`"
    elif key.cause == "skill_not_allowed":
        problem = f"the upstream {key.target} does not allow those skills"
        remedy = f"Add them to `upstreams.{key.target}.skills`"
    else:
        problem = f"`egress` does not allow those URLs at {key.target}"
        remedy = "Add the URLs to `egress`"
    subject = "No connected router can"
    if len(key.router_ids) < router_count:
        router_list = _format_names(sorted(key.router_ids))
        subject = f"{len(key.router_ids)} of {router_count} routers ({router_list}) cannot"
    return (
        f"{subject} call {_format_names(refs)}: {problem}. {remedy} in the routers' configuration "
        "and restart them, or push a corrected version."
    )


def _format_names(names: list[str]) -> str:
    omitted_count = len(names) - MAX_LISTED_NAMES
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(names[:MAX_LISTED_NAMES]) + suffix
