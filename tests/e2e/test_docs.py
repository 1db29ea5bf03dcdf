"""Runs the commands in the README and the tutorial.

In a command's trailing comment, the text after `→` must appear in the command's output.
"""

import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.support.processes import Process, build_environment, find_free_ports, wait_for

ROOT = Path(__file__).parents[2]
READY_MESSAGE_BY_COMMAND = {
    "skillway up": "Skillway is up",
    "skillway executor": "is ready",
    "prometheus-alertmanager": "Listening on",
}
SKIPPED_COMMANDS = ("skillway demo", "skillway test")  # Other tests and CI cover these.
STARTUP_TIMEOUT_SECONDS = 170


def run_page_commands(page, directory, documented_upstream_port):
    """Run the commands of `page` in `directory` on free ports, and return their count."""
    [upstream_port] = find_free_ports(1)
    text = (ROOT / page).read_text().replace("./run ", "skillway ")
    text = text.replace(f":{documented_upstream_port}", f":{upstream_port}")
    search_path = f"{Path(sys.executable).parent}:{build_environment({})['PATH']}"
    variables = {"PATH": search_path, "SKILLWAY_DATA_DIR": "data", "SKILLWAY_PORT": "0"}
    router_url = ""
    decision_id = ""
    command_count = 0
    with ExitStack() as exit_stack:
        for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text):
            if language == "python":
                file_name = block.partition("\n")[0].removeprefix("# ")
                source = block.replace("http://127.0.0.1:8700", router_url)
                (directory / file_name).write_text(source)
                continue
            for line in block.splitlines():
                command, _, comment = map(str.strip, line.partition("  # "))
                if command.startswith(SKIPPED_COMMANDS):
                    continue
                command_count += 1
                if command.startswith(tuple(READY_MESSAGE_BY_COMMAND)):
                    log_path = directory / f"{command_count}.log"
                    output = start_server(command, log_path, variables, exit_stack)
                    router_url = router_url or "".join(re.findall(r"is up at (\S+),", output))
                    continue
                command = command.replace(" ID", f" {decision_id}")
                output = run_shell_command(command, directory, variables)
                assert comment.partition("→ ")[2] in output, line
                if command.startswith("skillway log"):
                    decision_id = re.findall(r"\b[0-9a-f]{16}\b", output)[-1]
    return command_count


def start_server(command, log_path, variables, exit_stack):
    """Start `command` in the background, wait until it is ready, and return its output so far."""
    [ready_message] = (
        message
        for prefix, message in READY_MESSAGE_BY_COMMAND.items()
        if command.startswith(prefix)
    )
    with log_path.open("w") as log_file:
        argv = shlex.split(command.removesuffix("&"))
        process = Process(argv, variables, cwd=log_path.parent, stdout=log_file, stderr=log_file)
        exit_stack.enter_context(process)
    wait_for(lambda: ready_message in log_path.read_text(), STARTUP_TIMEOUT_SECONDS)
    return log_path.read_text()


def run_shell_command(command, directory, variables):
    """Run `command` and return its output. An `export` command also updates `variables`."""
    export_match = re.match(r"export (\w+)=", command)
    result = subprocess.run(
        ["bash", "-c", f"{command}; printenv {export_match[1]}" if export_match else command],
        cwd=directory,
        env=build_environment(variables),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, (command, result.stdout, result.stderr)
    if export_match:
        variables[export_match[1]] = result.stdout.strip()
    return result.stdout + result.stderr


def extract_openapi_document(binary):
    """Return the OpenAPI document that go-swagger embedded as JSON text in the Go `binary`."""
    content = binary.read_bytes()
    # Only the root object starts with a key that is indented by two spaces.
    start = content.rindex(b'{\n  "', 0, content.index(b'\n  "swagger": "2.0"'))
    end = content.index(b"\n}", start) + len(b"\n}")
    return content[start:end]


def test_readme_commands_print_documented_output(tmp_path, encoder):
    openapi_document = "{openapi: 3.1.0, paths: {/pets: {get: {summary: List the pets.}}}}"
    (tmp_path / "api.yaml").write_text(openapi_document)
    assert run_page_commands("README.md", tmp_path, 8080) == 5


def test_tutorial_commands_print_documented_output(tmp_path, require_binary, encoder):
    alertmanager = Path(require_binary("prometheus-alertmanager"))
    (tmp_path / "openapi.yaml").write_bytes(extract_openapi_document(alertmanager))
    assert run_page_commands("docs/tutorial.md", tmp_path, 9093) > 20
