"""Classifies a reply as an affirmation, a rejection or a contradiction."""

import re

from router_svc.routing.language import modality
from router_svc.routing.language.segments import find_identifiers
from router_svc.routing.retrieval.lexical import split_words

_AFFIRMATION = re.compile(
    r"((yes|yeah|yep|y|sure|right|correct|ok|okay|fine|go ahead|go on|continue|please|thanks"
    r"|that s (right|fine|correct)|是|对|嗯|好|的|可 以|没 错|继 续|确 认|行) ?)+"
)
_REJECTION = re.compile(
    r"((no|nope|nah|never mind|nevermind|forget it|stop|cancel|abort|thanks|thank you|not now"
    r"|no idea|i changed my mind|i (do not|don t|dont) know"
    r"|算 了|不 用|不 要|没 事|谢 谢|(我 )?不 知 道|不|了|吧) ?)+"
)


def is_affirmation(text: str) -> bool:
    return not text.rstrip().endswith(("?", "？")) and bool(
        _AFFIRMATION.fullmatch(" ".join(split_words(text)))
    )


def is_rejection(text: str) -> bool:
    """Return whether the reply `text` cancels the request."""
    return bool(_REJECTION.fullmatch(" ".join(split_words(text))))


def is_contradiction(reply: str, confirmed_text: str) -> bool:
    """Return whether `reply` has a negation, or an identifier that is not in `confirmed_text`."""
    reply = modality.fold_text(reply).strip()
    confirmed_text = modality.fold_text(confirmed_text)
    if reply in confirmed_text and not is_rejection(reply):
        return False
    has_other_identifier = any(
        identifier not in confirmed_text for identifier in find_identifiers(reply)
    )
    return (
        has_other_identifier
        or modality.has_negation(reply)
        or split_words(reply)[:1] in (["no"], ["不"])
    )
