"""Maps skill names to aliases that are valid tool names, and back."""

from collections.abc import Iterable

from skillway.manifest.names import derive_alias
from skillway_common.resources import SkillRecord

META_TOOL_NAMES = frozenset(
    f"skillway_{suffix}" for suffix in ("search", "describe", "call", "route", "job", "more")
)


class AliasTable:
    def __init__(self, records: Iterable[SkillRecord]) -> None:
        self.alias_by_name: dict[str, str] = {}
        self.name_by_alias: dict[str, str] = {}
        # Versioned aliases are added last, so that unversioned aliases win any collision.
        versioned_aliases = []
        for record in records:
            alias = record.alias or derive_alias(record.name)
            self._add_alias(record.name, alias)
            if alias in META_TOOL_NAMES:  # A listing must not have two tools of one name.
                self._add_alias(record.name, derive_alias(record.name, unique=True))
            contracts = {release.contract for release in record.releases.values()} - {0}
            versioned_aliases += [
                (f"{record.name}@{contract}", f"{alias}_v{contract}") for contract in contracts
            ]
        for name, alias in versioned_aliases:
            self._add_alias(
                name, derive_alias(name, unique=True) if alias in self.name_by_alias else alias
            )

    def _add_alias(self, name: str, alias: str) -> None:
        self.alias_by_name[name] = alias
        self.name_by_alias[alias] = name
