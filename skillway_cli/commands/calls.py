"""The commands `call`, `route` and `job`."""

from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import quote

from click import BadParameter

from skillway import Client, json_codec
from skillway_cli import output
from skillway_cli.options import ApiKey, DataDir, Json, Router
from skillway_cli.parameters import Argument, Option


@dataclass(frozen=True)
class RouterOptions:
    router: Router = None
    api_key: ApiKey = None
    data_dir: DataDir = None
    subject: Annotated[str | None, Option(help="The user to act for.")] = None
    idempotency_key: Annotated[str | None, Option(help="Deduplicates retries.")] = None

    conversation: Annotated[str | None, Option(help="An ID that groups related requests.")] = None

    def send_request(self, method: str, target: str, body: dict[str, Any] | None = None) -> Any:
        with self.create_client() as client:
            request_body = body and body | {
                "idempotency_key": self.idempotency_key,
                "conversation_id": self.conversation,
            }
            return client.request(method, target, request_body)

    def create_client(self) -> Client:
        return Client(
            self.router, self.api_key, subject=self.subject, retries=0, data_dir=self.data_dir
        )


def call_skill(
    skill: Annotated[str, Argument(help="The skill's name.")],
    options: RouterOptions,
    arguments: Annotated[str, Argument(help="A JSON object.")] = "{}",
    version: Annotated[str | None, Option(help="An exact version.")] = None,
    job: Annotated[bool, Option("--job", help="Return a job ID immediately.")] = False,
    json: Json = False,
) -> None:
    """Call a skill by name."""
    body = {"arguments": _parse_json_option(arguments), "version": version, "async": job}
    output.print_json(options.send_request("POST", f"/v1/call/{quote(skill, safe='@')}", body))


def route_text(
    options: RouterOptions,
    text: Annotated[str, Argument(help="The user's message.")] = "",
    arguments: Annotated[str, Option(help="Explicit arguments, as a JSON object.")] = "{}",
    context: Annotated[str, Option(help="For route conditions, as a JSON object.")] = "{}",
    resume: Annotated[
        str | None, Option(help="The token from a confirm or clarify response.")
    ] = None,
    confirm: Annotated[
        bool | None, Option("--confirm/--decline", help="With --resume: the user's reply.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Route without calling the skill.")] = False,
    json: Json = False,
) -> None:
    """Send a sentence, and let the router choose the skill."""
    body = {"text": text, "resume": resume, "confirm": confirm, "dry_run": dry_run}
    response = options.send_request(
        "POST",
        "/v1/route",
        body
        | {
            "arguments": _parse_json_option(arguments),
            "context": _parse_json_option(context, "context"),
        },
    )
    output.print_json(response)
    if "resume" in response and not json:
        reply = "--confirm" if response["outcome"] == "confirm" else "ANSWER"
        output.print_text(
            f"To continue: skillway route --resume {response['resume']} {reply}", to_stderr=True
        )


def manage_job(
    job_id: Annotated[str, Argument(help="The job ID from a call's response.")],
    options: RouterOptions,
    wait: Annotated[bool, Option("--wait", help="Show progress, and then the result.")] = False,
    cancel: Annotated[bool, Option("--cancel", help="Cancel the job.")] = False,
    json: Json = False,
) -> None:
    """Show, wait for or cancel a job."""
    if wait and not cancel:
        with options.create_client() as client:
            output.print_json(
                client.wait(
                    job_id,
                    on_progress=lambda progress: output.print_text(str(progress), to_stderr=True),
                )
            )
    else:
        output.print_json(
            options.send_request("DELETE" if cancel else "GET", f"/v1/jobs/{quote(job_id, '')}")
        )


def _parse_json_option(text: str, parameter: str = "arguments") -> Any:
    try:
        return json_codec.decode_exact(text.encode(errors="replace"))
    except json_codec.InvalidJsonError as error:
        raise BadParameter(f"the value {error}", param_hint=parameter) from None
