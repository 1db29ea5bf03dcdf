"""Runs a registry and a router as processes, which the tests of one module can share."""

import json
from contextlib import ExitStack

from tests.support.openapi.responses import remove_fences
from tests.support.processes import ADMIN_KEY, Service, fetch_url, run_cli


class Gateway(ExitStack):
    def __init__(self, directory):
        super().__init__()
        self._directory = directory

    def start(self, *router_flags, **router_variables):
        data_flag = f"--data-dir={self._directory / 'data'}"
        registry = self.enter_context(Service("registry", data_flag, SKILLWAY_ADMIN_KEY=ADMIN_KEY))
        self._variables = {"SKILLWAY_REGISTRY": registry.address, "SKILLWAY_API_KEY": ADMIN_KEY}
        arguments = ["router", "--keywords-only", data_flag, *router_flags]
        self._router = self.enter_context(
            Service(*arguments, **self._variables, **router_variables)
        )

    def import_document(self, path, *flags):
        """Run `import openapi` on `path`, which must skip nothing, and push the skills unedited."""
        output_directory = self._directory / "skills"
        output = self._run_cli(
            "import", "openapi", path, f"--out={output_directory}", "--json", *flags
        )
        assert json.loads(output)["skipped"] == {}
        self._run_cli("push", output_directory, "--activate")

    def call_skill(self, skill_name, /, **arguments):
        """Return the result of a call that must succeed, without the untrusted markers."""
        status, body = self.post_call(skill_name, arguments)
        assert status == 200, body
        return remove_fences(body)

    def get_call_error(self, skill_name, /, **arguments):
        """Return the error of a call that must fail."""
        status, body = self.post_call(skill_name, arguments)
        assert status != 200, body
        return body["error"]

    def post_call(self, skill_name, arguments):
        """Return the status and the unchanged body of the router's response."""
        return fetch_url(f"{self._router.address}/v1/call/{skill_name}", {"arguments": arguments})

    def _run_cli(self, *arguments):
        result = run_cli(*arguments, **self._variables)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout
