"""Skillway's public Python API."""

from skillway.clients.exceptions import (
    AccessError,
    LimitError,
    NotFoundError,
    OutcomeUnknownError,
    RefusedError,
    RequestError,
    SkillFailedError,
    UnavailableError,
)
from skillway.clients.models import Job, Routed, SkillSummary
from skillway.clients.router import AsyncClient, Client
from skillway.errors import Code, NestedError, SkillError, SkillwayError
from skillway.sdk.context import Context, Intent, Progress
from skillway.sdk.handler import NotAnswerable
from skillway.sdk.resource import Resource, resource
from skillway.sdk.skill import implements, skill

__all__ = [
    "AccessError",
    "AsyncClient",
    "Client",
    "Code",
    "Context",
    "Intent",
    "Job",
    "LimitError",
    "NestedError",
    "NotAnswerable",
    "NotFoundError",
    "OutcomeUnknownError",
    "Progress",
    "RefusedError",
    "RequestError",
    "Resource",
    "Routed",
    "SkillError",
    "SkillFailedError",
    "SkillSummary",
    "SkillwayError",
    "UnavailableError",
    "implements",
    "resource",
    "skill",
]
