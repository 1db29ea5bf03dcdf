"""Loads manifests from files, directories and modules, and lints them with source locations."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from registry_svc.admission.lint import lint_manifest
from registry_svc.admission.lint_warnings import find_warnings
from skillway import validation
from skillway.errors import Code, Problem, SkillwayError, join_problems
from skillway.manifest import loader
from skillway.manifest.cases import Case, is_case
from skillway.manifest.loader import Document
from skillway.manifest.model import STATE_KEY, Manifest
from skillway.manifest.routes import ROUTES_KEY, Route, Routes
from skillway.sdk.discovery import load_handlers

type ReportProgress = Callable[[int, int, int], None]
"""Receives the current file's number, the number of files, and the number of documents read."""


class Advice(NamedTuple):
    document: Document
    problem: Problem

    def __str__(self) -> str:
        """Format the advice. Finding its line number parses the file again."""
        return f"{self.document.format_location(self.problem.path)}: {self.problem}"


@dataclass
class LintResult:
    manifests: list[Manifest] = field(default_factory=list)
    documents: dict[str, Document] = field(default_factory=dict)
    """The source document of each manifest, keyed by `name@version`."""
    state_documents: list[bytes] = field(default_factory=list)
    """The documents of an export that are not manifests."""
    routes: list[Route] = field(default_factory=list)
    cases: list[Case] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def get_valid_manifests(self) -> list[Manifest]:
        """Return the manifests, or raise `SkillwayError` if there is any lint error."""
        if self.errors:
            raise SkillwayError(Code.INVALID_MANIFEST, join_problems(self.errors, "\n"))
        return self.manifests

    def encode_manifests(self) -> list[bytes]:
        return [manifest.encode() for manifest in self.get_valid_manifests()]

    def find_advice(self) -> list[Advice]:
        return [
            Advice(self.documents[manifest.ref], warning)
            for manifest in self.manifests
            for warning in find_warnings(manifest)
        ]


def load_sources(
    sources: Iterable[str],
    development: str | None = None,
    report_progress: ReportProgress | None = None,
) -> LintResult:
    result = LintResult()
    cases: list[tuple[Document, Case]] = []
    for document in _iter_documents(sources, development, result.errors, report_progress):
        text = msgspec.json.encode(document.value)
        if isinstance(document.value, dict) and STATE_KEY in document.value:
            result.state_documents.append(text)
            continue
        try:
            if isinstance(document.value, dict) and ROUTES_KEY in document.value:
                result.routes += validation.convert_to_struct(document.value, Routes).routes
                continue
            if is_case(document.value):
                cases.append((document, validation.convert_to_struct(document.value, Case)))
                continue
        except validation.FieldValidationError as error:
            result.errors += [
                f"{document.format_location(problem.path)}: {problem}" for problem in error.problems
            ]
            continue
        report = lint_manifest(text)
        result.errors += [
            f"{document.format_location(problem.path)}: {problem}" for problem in report.errors
        ]
        manifest = report.manifest
        if manifest:
            first_document = result.documents.setdefault(manifest.ref, document)
            if first_document is document:
                result.manifests.append(manifest)
            elif first_document.value != document.value:
                result.errors.append(
                    f"{document.format_location()}: {manifest.ref} is also at "
                    f"{first_document.format_location()}"
                )
    _assign_case_owners(cases, result)
    return result


def _assign_case_owners(cases: list[tuple[Document, Case]], result: LintResult) -> None:
    """Add `cases` to `result`, setting `kept_with` on each case that has no owning skill.

    The owner is the first skill that a case in the same file names, or else the first manifest's.
    """
    owners_by_file = {
        document.file: case.owning_skill for document, case in reversed(cases) if case.owning_skill
    }
    default_owner = next((manifest.skill_name for manifest in result.manifests), None)
    for document, case in cases:
        owner = owners_by_file.get(document.file, default_owner)
        if case.owning_skill:
            result.cases.append(case)
        elif owner:
            result.cases.append(replace(case, kept_with=owner))
        else:
            result.errors.append(
                f"{document.format_location()}: keptWith must specify the skill that owns the case"
            )


def _iter_documents(
    sources: Iterable[str],
    development: str | None,
    errors: list[str],
    report_progress: ReportProgress | None,
) -> Iterator[Document]:
    source_files = [
        (source, _find_manifest_files(Path(source)) if Path(source).is_dir() else [source])
        for source in sources
    ]
    file_count = sum(len(files) for _, files in source_files)
    file_number = 0
    document_count = 0
    for source, files in source_files:
        initial_counts = document_count, len(errors)
        for file in files:
            file_number += 1
            try:
                documents = _read_documents(file, development)
            except SkillwayError as error:
                errors.append(error.message)
                continue
            for document in documents:
                document_count += 1
                if report_progress:
                    report_progress(file_number, file_count, document_count)
                yield document
        if (document_count, len(errors)) == initial_counts:
            errors.append(f"{source}: contains no manifest")


def _find_manifest_files(directory: Path) -> list[str]:
    """Return the manifest files under `directory`, except hidden files.

    Python modules are excluded, because discovering their skills would execute them.
    """
    paths = sorted(
        path
        for path in directory.rglob("*")
        if path.suffix.lower() in loader.SUFFIXES
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
    )
    return list(map(str, paths))


def _read_documents(source: str, development: str | None) -> list[Document]:
    path = Path(source)
    is_dotted_name = all(part.isidentifier() for part in source.split("."))
    if path.suffix == ".py" or (
        is_dotted_name and not path.is_file() and path.suffix.lower() not in loader.SUFFIXES
    ):
        return [
            Document(
                msgspec.json.decode(handler.manifest.encode()),
                *_get_source_location(handler.function),
            )
            for handler in load_handlers([source], development)
        ]
    return loader.load_documents(path)


def _get_source_location(function: Callable[..., object]) -> tuple[Path, Callable[[object], int]]:
    code = inspect.unwrap(function).__code__
    return Path(code.co_filename), lambda _: code.co_firstlineno
