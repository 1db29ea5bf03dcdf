"""An import-linter contract that confines the two halves of aiohttp to one package each.

The built-in contracts treat an external package as one module, so they cannot tell the server,
`aiohttp.web`, from the client.
"""

import re

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output

_SERVER_IMPORT = re.compile(r"\baiohttp\.web|\bfrom aiohttp import web$")


class AiohttpContract(Contract):
    container = fields.StringField()
    server_package = fields.StringField()
    client_package = fields.StringField()

    def check(self, graph: ImportGraph, verbose: bool, **kwargs: object) -> ContractCheck:
        violations = []
        for importer in sorted(graph.find_modules_that_directly_import("aiohttp")):
            if not importer.startswith(f"{self.container}."):
                continue
            for details in graph.get_import_details(importer=importer, imported="aiohttp"):
                statement = details["line_contents"]
                is_server = _SERVER_IMPORT.search(statement) is not None
                allowed_package = self.server_package if is_server else self.client_package
                if not f"{importer}.".startswith(f"{allowed_package}."):
                    violations.append(f"{importer}: only {allowed_package} may have `{statement}`")
        return ContractCheck(kept=not violations, metadata={"violations": violations})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for violation in check.metadata["violations"]:
            output.print_error(violation)
