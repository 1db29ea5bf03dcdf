"""Converts an upstream's HTTP response into an outcome, or raises the error that it represents."""

import re
from typing import Any

from router_svc.backends import response_bodies, response_errors, response_metadata
from router_svc.backends.response_metadata import Metadata, RedactSecrets
from router_svc.catalog.snapshot import Version
from router_svc.http_client.messages import ResponseHead
from router_svc.invocations.records import Outcome
from skillway.errors import Code, SkillwayError
from skillway.messages import Message
from skillway.untrusted_text import clean_upstream_text
from skillway.upstream_reasons import summarize_error

_SIGN_IN_URL = re.compile(
    r"(?i:(?<![a-z])(log[_-]?[io]n|sign[_-]?[io]n|sso|saml|o?auth(?![a-z])|authorize|authenticate)"
    r"|/sessions?/new|[?&](next|continue|return|redirect)[a-z_]*=)|Log[io]n|Sign[Ii]n"
)
# RFC 6750 puts the reason for a 401 or a 403 in the parameters of WWW-Authenticate.
_CHALLENGE_REASON = re.compile(r'\b(error|error_description|scope)="([^"]*)"')


def parse_response(
    version: Version,
    arguments: dict[str, Any],
    response: ResponseHead,
    content: bytes,
    redact_secrets: RedactSecrets,
) -> Outcome:
    """Return the outcome of the call with `arguments`. `redact_secrets` is for the headers."""
    metadata: Metadata = {}
    if response_metadata.has_metadata(version, response):
        metadata = response_metadata.read_metadata(version, arguments, response, redact_secrets)
    if not 200 <= response.status < 300:
        return _parse_unsuccessful_response(version, response, content, metadata, redact_secrets)
    if content:
        result = version.check_result(response_bodies.decode_body(version, response, content))
        file_name = isinstance(result, str) and response_bodies.get_file_name(response)
        if file_name:
            metadata["file_name"] = file_name
    else:
        result = version.check_result({})
        metadata["status"] = response.status
        if response.status != 202:
            metadata["succeeded"] = True
    if not metadata:
        return Outcome.from_result(version, result)
    advice = response_metadata.build_pagination_advice(version, response, metadata, result)
    if advice:
        metadata["next_step"] = advice
    return Outcome.from_result(version, result, metadata)


def _parse_unsuccessful_response(
    version: Version,
    response: ResponseHead,
    content: bytes,
    metadata: Metadata,
    redact_secrets: RedactSecrets,
) -> Outcome:
    """Return an outcome for a status outside 2xx that is not a failure, or else raise."""
    status = response.status
    is_read = version.effect == "read"
    hint = version.manifest.output.not_found_hint
    if status == 404 and is_read and hint:
        body = response_errors.decode_error_body(response, content)
        reason = clean_upstream_text(summarize_error(body))
        result = {"answerable": False, "hint": hint}
        return Outcome.from_result(version, result, {"reason": reason} if reason else None)
    if status == 304 and is_read:
        return Outcome.from_result(version, {"not_modified": True}, metadata)
    if status == 303 and not is_read and not _is_sign_in_redirect(response):
        if version.requires_json:
            message = Message("upstream.redirect_without_result", skill=version.name)
            raise SkillwayError(Code.INVALID_RESULT, message)
        result = {"location": metadata.pop("location", None)}
        return Outcome.from_result(version, version.check_result(result), metadata)
    if is_read and _is_declared_redirect(version, response):
        return Outcome.from_result(version, {"location": metadata.pop("location")}, metadata)
    header_reason = {"location": metadata.get("location")}
    challenge = redact_secrets(version, response_metadata.get_header(response, "WWW-Authenticate"))
    header_reason |= _CHALLENGE_REASON.findall(challenge)
    # The body of a redirect only repeats its location.
    is_redirect = status < 400 and "location" in metadata
    raise response_errors.get_error(
        version, response, b"" if is_redirect else content, header_reason
    )


def _is_declared_redirect(version: Version, response: ResponseHead) -> bool:
    """Return whether the manifest expects the redirect, as for a download from a signed URL."""
    location = response.headers.get("Location", "").partition("?")[0]
    return (
        response.status in (302, 303, 307)
        and "location" in map(str.lower, version.manifest.output.headers)
        and bool(location)
        and not _SIGN_IN_URL.search(location)
    )


def _is_sign_in_redirect(response: ResponseHead) -> bool:
    """Return whether `response` redirects to a sign-in page.

    A redirect to another host counts too, because that host may be an identity provider.
    """
    location = response.headers.get("Location", "")
    host = re.match(r"(?:https?:)?//([^/?#]*)", location, re.IGNORECASE)
    is_other_host = host is not None and host[1].lower() != response.url.host_port_subcomponent
    return is_other_host or _SIGN_IN_URL.search(location) is not None
