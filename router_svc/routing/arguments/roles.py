"""Checks that the words around a value are compatible with a parameter's meaning."""

from router_svc.routing.arguments.analysis import Analysis
from router_svc.routing.arguments.contexts import END, Context
from router_svc.routing.arguments.parameters import Parameter
from router_svc.routing.language import lexicon

_MINOR_UNITS = frozenset(("cent", "minor"))
_DIFFERENCE_WORDS = ("by", "up", "down")
_STARTING_WORDS = ("starting", "starting from", "起")


def is_role_allowed(
    analysis: Analysis, parameter: Parameter, context: Context, *, is_named: bool = False
) -> bool:
    """Return whether the role, unit and currency in `context` are compatible with `parameter`.

    `is_named` is true if the parameter's name is adjacent to the value.
    """
    if context.currency and not _is_currency_allowed(analysis, parameter, context.currency):
        return False
    if context.kind == "number" and not _is_number_allowed(analysis, parameter, context):
        return False
    role = context.role
    is_write = not analysis.signature.is_read
    if role is None:
        is_start_date = parameter.is_date and parameter.side == "start" and parameter.is_required
        return is_named or not parameter.is_bound or (is_start_date and is_write)
    if role.is_comparison:
        if parameter.is_bound or parameter.is_page_size:
            return role.side == (parameter.side or "end")
        word = analysis.segments[context.role_index or 0].lower
        return parameter.is_date and is_write and word in _STARTING_WORDS
    if parameter.side:
        return role.side == parameter.side or (is_named and bool(context.connector))
    # For a write, "from high" gives the current state and not the requested state.
    is_state = parameter.options or parameter.is_date or "string" not in parameter.types
    is_source = role.side == "start" and context.role_index is not None
    return not (is_write and is_state and is_source and not (is_named and parameter.is_identifier))


def _is_number_allowed(analysis: Analysis, parameter: Parameter, context: Context) -> bool:
    """Return False for a number in another unit, and for a difference such as "by 20"."""
    if parameter.is_identifier:
        return True
    if (
        context.previous_word in _DIFFERENCE_WORDS
        and context.previous_word not in parameter.left_words
    ):
        return False
    # The 15 in "January 1 to 15" and in 15号 is a day.
    is_after_date = context.role_index and analysis.segments[context.role_index - 1].kind == "date"
    if is_after_date and context.role == END:
        return False
    unit = analysis.segments[context.right[0]].stem if context.right else ""
    if unit in ("号", "日", "月"):
        return False
    parameter_stems = parameter.cue_stems | parameter.description_stems | parameter.right_words
    has_unit = not lexicon.UNIT_STEMS.isdisjoint(parameter_stems)
    is_duration = (
        unit == "second" and not has_unit and bool(parameter_stems & lexicon.DURATION_STEMS)
    )
    return unit not in lexicon.UNIT_STEMS or unit in parameter_stems or is_duration


def _is_currency_allowed(analysis: Analysis, parameter: Parameter, currency: str) -> bool:
    """Return whether `parameter` accepts `currency`.

    A skill that names no currency is assumed to accept USD and CNY.
    """
    parameter_stems = parameter.name_stems | parameter.description_stems
    if parameter.is_identifier or not _MINOR_UNITS.isdisjoint(parameter_stems):
        return False
    signature = analysis.signature
    vocabulary = signature.vocabulary.union(parameter_stems, signature.options)
    named_currencies = {
        code for word, code in lexicon.CURRENCIES.items() if word in vocabulary and word.isalpha()
    }
    return currency in (named_currencies - {"CNY"} or {"USD"}) or currency in (
        named_currencies or {"CNY"}
    )
