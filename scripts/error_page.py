"""Writes docs/errors.md from the error codes, or with --check fails if it is out of date."""

import sys
from pathlib import Path

from skillway.errors import Code

PAGE = Path(__file__).resolve().parent.parent / "docs" / "errors.md"
PAGE_HEADER = """\
<!-- Written by scripts/error_page.py from skillway/errors.py and skillway/messages/en.toml. -->
# Errors

The HTTP status says whether a request succeeded. Every failure has one shape:

```json
{"success": false, "error": {"code": "INVALID_PARAMETER", "message": "page_size is 80; the maximum is 50",
 "next_step": "Correct page_size and call again. The schema: GET /v1/skills/order.list", "retryable": false}}
```

Follow the response's own `next_step` and `retryable`, which may be more specific than this table: a
write that times out, for one, must not be sent again. A retryable error has `Retry-After`, and one
whose outcome is still open has a `job_id`.

With `Accept-Language: zh` the message and the next step are in Chinese, over REST and MCP, including
the error of a job or of a repeated call. Text that Skillway did not write is not translated: the
words of a skill, a manifest or an upstream, and a library's diagnostic, such as a Pydantic
validator's. It appears with a Chinese summary.

Match on `code`, because the wording may change. Each message has an id and parameters, and a
template in `skillway/messages/en.toml` and `zh.toml`. Routers and executors exchange and store the
id with the English text, which a router uses if its release does not have that id.

| Code | Status | Retryable | Next step |
|---|---|---|---|
"""


def render_page() -> str:
    rows = (
        f"| `{code.name}` | {code.status} | {'yes' if code.retryable else 'no'} | {code.next_step} |\n"
        for code in Code
    )
    return PAGE_HEADER + "".join(rows)


if __name__ == "__main__":
    if "--check" not in sys.argv:
        PAGE.write_text(render_page())
    elif PAGE.read_text() != render_page():
        sys.exit("docs/errors.md is out of date. Run: python scripts/error_page.py")
