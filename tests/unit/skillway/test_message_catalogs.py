"""Checks the message catalogs against each other, and against the syntax trees of the source."""

import ast
import functools
import re
import string
from pathlib import Path

import pytest

from skillway import messages
from skillway.errors import Code
from skillway.messages import DEFAULT_LANGUAGE, LANGUAGES, load_catalog
from tests.support.languages import find_english_prose

ROOT = Path(messages.__file__).parents[2]
PACKAGE_PATTERNS = ("skillway", "skillway_c*", "*_svc")
REQUEST_PATH_PREFIXES = (
    "router_svc/",
    "executor_svc/",
    "skillway/errors.py",
    "skillway/json_codec.py",
    "skillway/manifest/contract.py",
    "skillway/manifest/schemas.py",
    "skillway/sdk/context.py",
    "skillway/sdk/handler.py",
    "skillway/validation.py",
    "skillway_common/api_keys.py",
    "skillway_common/clients/stdio.py",
    "skillway_common/mcp/",
    "skillway_common/mcp_handlers.py",
    "skillway_common/server/database.py",
)
REQUEST_TYPE_PATHS = (
    "skillway/manifest/routes.py",
    "skillway_common/decisions.py",
    "skillway_common/resources.py",
)
# The errors of these functions go to an operator or to a router, never to a router's caller.
EXEMPT_FUNCTIONS = {"run_watchdog", "Exchange"}
ERROR_FACTORY = re.compile(
    r"make_\w+_error|copy_error|build_unavailable_outcome|describe_violation"
    r"|Problem|ProtocolError|InvalidJsonError"
)


@functools.cache
def parse_sources():
    """Return the syntax tree of each source file by its relative path."""
    return {
        path.relative_to(ROOT).as_posix(): ast.parse(path.read_text())
        for pattern in PACKAGE_PATTERNS
        for path in ROOT.glob(f"{pattern}/**/*.py")
    }


def get_callee_name(call):
    return ast.unparse(call.func).rpartition(".")[2]


def iter_calls(tree):
    return (node for node in ast.walk(tree) if isinstance(node, ast.Call))


def iter_message_calls():
    """Yield the location, the id and the parameter names of each call with a literal id."""
    for path, tree in parse_sources().items():
        for call in iter_calls(tree):
            if get_callee_name(call) == "Message" and isinstance(call.args[0], ast.Constant):
                parameter_names = {keyword.arg for keyword in call.keywords}
                yield f"{path}:{call.lineno}", call.args[0].value, parameter_names


def get_parameter_names(template):
    return {name for _, name, _, _ in string.Formatter().parse(template) if name is not None}


def get_computed_ids():
    """Return the ids that the source selects at run time."""
    tables = ("summary", "default_next_step")
    code_ids = {f"{table}.{code.name}" for table in tables for code in Code}
    return code_ids | set(messages._SEPARATOR_IDS.values())


@functools.cache
def get_error_class_names():
    """Return the names of SkillwayError and its subclasses."""
    classes = [
        node
        for tree in parse_sources().values()
        for node in ast.walk(tree)
        if isinstance(node, ast.ClassDef)
    ]
    names = set()
    new_names = {"SkillwayError"}
    while new_names:
        names |= new_names
        new_names = {node.name for node in classes if names & set(map(ast.unparse, node.bases))}
        new_names -= names
    return names


def is_plain_text(node, assignments):
    """Return whether the expression `node` may evaluate to prose without a message id."""
    match node:
        case ast.Constant(str(text)):
            return " " in text.strip()
        case ast.JoinedStr(parts):
            return any(isinstance(part, ast.Constant) and " " in part.value for part in parts)
        case ast.Name(name):
            other_assignments = [pair for pair in assignments if pair[0] != name]
            values = [value for target, value in assignments if target == name]
            return any(is_plain_text(value, other_assignments) for value in values)
        case ast.IfExp(_, first, second) | ast.BinOp(first, ast.Add(), second):
            return is_plain_text(first, assignments) or is_plain_text(second, assignments)
        case ast.BoolOp(_, operands):
            return any(is_plain_text(operand, assignments) for operand in operands)
    return False


def collect_assignments(nodes):
    return [
        (ast.unparse(node.targets[0]), node.value) for node in nodes if isinstance(node, ast.Assign)
    ]


def iter_scopes(tree):
    """Yield each method, and each other top-level statement, of the module `tree`."""
    for node in tree.body:
        yield from node.body if isinstance(node, ast.ClassDef) else [node]


def find_plain_text_errors(tree):
    """Return the line of each error in the module `tree` that has text without a message id."""
    line_numbers = []
    for scope in iter_scopes(tree):
        if getattr(scope, "name", None) in EXEMPT_FUNCTIONS:
            continue
        assignments = collect_assignments([*tree.body, *ast.walk(scope)])
        for call in iter_calls(scope):
            name = get_callee_name(call)
            first_argument = ast.unparse(call.args[0]) if call.args else ""
            is_error = (
                name in get_error_class_names()
                or ERROR_FACTORY.fullmatch(name)
                or first_argument.startswith("Code.")
            )
            if not is_error or first_argument == "Code.INVALID_SETTING":
                continue
            arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
            if any(is_plain_text(argument, assignments) for argument in arguments):
                line_numbers.append(call.lineno)
    return line_numbers


def test_each_message_call_has_catalog_id_and_exactly_its_parameters():
    catalog = load_catalog(DEFAULT_LANGUAGE)
    mismatches = [
        (location, message_id)
        for location, message_id, parameter_names in iter_message_calls()
        if message_id not in catalog or get_parameter_names(catalog[message_id]) != parameter_names
    ]
    assert mismatches == []


def test_only_known_modules_compute_message_ids():
    paths = {
        path
        for path, tree in parse_sources().items()
        for call in iter_calls(tree)
        if get_callee_name(call) == "Message" and not isinstance(call.args[0], ast.Constant)
    }
    assert paths == {
        "router_svc/transport/localization.py",
        "skillway/errors.py",
        "skillway/messages/__init__.py",
    }


def test_catalog_has_exactly_the_ids_that_the_source_uses():
    literal_ids = {message_id for _, message_id, _ in iter_message_calls()}
    assert set(load_catalog(DEFAULT_LANGUAGE)) == literal_ids | get_computed_ids()


@pytest.mark.parametrize("language", sorted(set(LANGUAGES) - {DEFAULT_LANGUAGE}))
def test_catalogs_have_same_ids_and_parameters(language):
    def get_signatures(catalog):
        return {message_id: get_parameter_names(text) for message_id, text in catalog.items()}

    assert get_signatures(load_catalog(language)) == get_signatures(load_catalog(DEFAULT_LANGUAGE))


@pytest.mark.parametrize("language", LANGUAGES)
def test_templates_have_no_format_specification(language):
    """Parameters are stored and translated as strings, on which `{rate:g}` would raise."""
    templates = load_catalog(language).values()
    assert [template for template in templates if re.search(r"\{\w*[:!]", template)] == []


def test_chinese_templates_have_no_english_prose():
    templates = load_catalog("zh").values()
    assert [template for template in templates if find_english_prose(template)] == []


def test_prose_detector_flags_every_english_sentence():
    sentences = [text for text in load_catalog("en").values() if len(text.split()) > 5]
    assert [sentence for sentence in sentences if not find_english_prose(sentence)] == []


def test_request_path_constructs_no_error_with_plain_text():
    locations = [
        f"{path}:{line_number}"
        for path, tree in parse_sources().items()
        if path.startswith(REQUEST_PATH_PREFIXES)
        for line_number in find_plain_text_errors(tree)
    ]
    assert locations == []


def test_post_init_of_request_type_raises_no_plain_text():
    locations = [
        f"{path}:{call.lineno}"
        for path in REQUEST_TYPE_PATHS
        for scope in iter_scopes(parse_sources()[path])
        if getattr(scope, "name", None) == "__post_init__"
        for call in iter_calls(scope)
        if get_callee_name(call) == "ValueError" and is_plain_text(call.args[0], [])
    ]
    assert locations == []


@pytest.mark.parametrize(
    "source",
    [
        "SkillwayError(Code.REFUSED, 'It failed.')",
        "NotStartedError(code, f'{name} failed.')",
        "SkillwayError(code, message, next_step='Try again.')",
        "SkillError(reason or 'It failed.')",
        "TEXT = 'It failed.'\ndef fail(): raise make_not_allowed_error(TEXT)",
        "def fail():\n text = name + ' has failed'\n yield Problem(path, text)",
    ],
)
def test_plain_text_scan_flags_error_without_message_id(source):
    assert find_plain_text_errors(ast.parse(source))
