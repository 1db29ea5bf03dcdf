"""An agent for any OpenAI-compatible endpoint, with every skill that its key may call.

OPENAI_BASE_URL=... OPENAI_API_KEY=... MODEL=... python examples/agent.py "where is order 88120345"

The agent calls skills by name, so writes run without confirmation. Use a key with few scopes.
"""

import os
import sys

import urllib3

from skillway import Client

MAX_TURNS = 10

url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
headers = {"Authorization": f"Bearer {os.environ.get('OPENAI_API_KEY', '')}"}
messages = [{"role": "user", "content": sys.argv[1]}]
with Client() as gateway:
    request = {"model": os.environ["MODEL"], "tools": gateway.tools(), "messages": messages}
    for _ in range(MAX_TURNS):
        response = urllib3.request("POST", url, json=request, headers=headers, timeout=120).json()
        message = response["choices"][0]["message"]
        messages.append(message)
        if not message.get("tool_calls"):
            break
        messages += gateway.run_tools(message["tool_calls"])
print(message.get("content"))
