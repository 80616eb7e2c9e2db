"""Google's own SDK, in the shape that `clients.py` gives the others."""

import json
import ssl

from google import genai
from google.oauth2.credentials import Credentials

UNUSED_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
"""The SDK would load the system's certificates for each client, which takes longer than most tests."""


def client(url, key="dummy", vertex=False, **options):
    tls = {"verify": UNUSED_TLS}
    options = {"base_url": url, "client_args": tls, "async_client_args": tls} | options
    if vertex:
        place = {"project": "shop", "location": "us-central1", "credentials": Credentials(key)}
        return genai.Client(vertexai=True, http_options=options, **place)
    return genai.Client(api_key=key, http_options=options)


def arguments(model, contents, extra_headers=None, extra_body=None, **config):
    """Those of `generate_content`, for a request that is written as it is posted."""
    config |= config.pop("generationConfig", {})
    options = {"http_options": {"headers": extra_headers, "extra_body": extra_body}}
    return {
        "model": model,
        "contents": contents,
        "config": config | options | {"automatic_function_calling": {"disable": True}},
    }


class Endpoint:
    def __init__(self, client):
        self.models = client.models

    def create(self, **request):
        return self.models.generate_content(**arguments(**request))

    def stream(self, **request):
        return list(self.models.generate_content_stream(**arguments(**request)))


def take(agent, chunks):
    """Add a reply to the history as the SDK's chats do, with a turn for each chunk."""
    dumped = [chunk.model_dump(mode="json", by_alias=True, exclude_none=True) for chunk in chunks]
    turns = [chunk["candidates"][0]["content"] for chunk in dumped]
    parts = [part for turn in turns for part in turn["parts"]]
    agent.history += turns
    agent.reply, agent.events = dumped[-1], json.dumps(dumped)
    agent.text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
    calls = (part["functionCall"] for part in parts if "functionCall" in part)
    agent.open_calls = [(call.get("id"), call["name"], call.get("args", {})) for call in calls]
    return chunks[-1]


def results(calls, result):
    responses = ({"name": name, "response": {"output": result}} | ({"id": id} if id else {}) for id, name, _ in calls)
    return {"role": "user", "parts": [{"functionResponse": each} for each in responses]}
