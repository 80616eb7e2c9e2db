"""Bedrock and Vertex on loopback, and their clients. The server checks each signature against the bytes that came."""

import asyncio
import base64
import binascii
import contextlib
import datetime
import functools
import hashlib
import hmac
import ipaddress
import json
import re
import ssl
from urllib.parse import quote

import boto3
from botocore.config import Config
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support import converse
from support.replies import Reply, pieces, streamed, whole
from support.script import Script, without_marks
from support.servers import on_a_thread
from support.upstream import PATHS, Raw, Seen, Upstream, prompt_tokens
from support.validators import Refused, require, validate

REGION = "us-east-1"
SECRETS = {"AKIADUMMY": "dummy-secret", "AKIAOTHER": "other-secret", "ASIAFIRST": "first", "ASIASECOND": "second"}
CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
FRAMES = {"content-type": "application/vnd.amazon.eventstream"}

_BEDROCK = re.compile(r"/model/(.+)/(converse|invoke)(-stream|-with-response-stream)?")
_VERTEX = re.compile(
    r"/v1/projects/[^/]+/locations/[^/]+/publishers/anthropic/models/(claude[^:]+):(r|streamR)awPredict"
)
_SIGNED = re.compile(r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)")


def frame(data, **headers):
    """An event frame. A header that is bytes is written as given, with its type."""
    head = b""
    for name, value in headers.items():
        name = ":" + name.replace("_", "-")
        head += bytes([len(name)]) + name.encode()
        head += value if isinstance(value, bytes) else b"\x07" + len(value).to_bytes(2) + value.encode()
    payload = json.dumps(data).encode()
    made = (len(head) + len(payload) + 16).to_bytes(4) + len(head).to_bytes(4)
    made += binascii.crc32(made).to_bytes(4) + head + payload
    return made + binascii.crc32(made).to_bytes(4)


def event(name, data):
    return frame(data | {"p": "abcdefgh"}, event_type=name, content_type="application/json", message_type="event")


def exception(name, message):
    return frame({"message": message}, exception_type=name, content_type="application/json", message_type="exception")


def aws_error(status, kind, message):
    return Raw(status, {"message": message}, {"x-amzn-errortype": kind})


def signer_of(seen):
    """The key id that signed a request, by AWS's description of Signature Version 4. None for a bearer token."""
    authorization = seen.headers.get("authorization", "")
    if authorization.startswith("Bearer ") or "x-api-key" in seen.headers:
        return None
    require(signed := _SIGNED.fullmatch(authorization), "no credentials")
    key_id, scope, names, given = signed.groups()
    body, (path, _, query) = hashlib.sha256(seen.body).hexdigest(), seen.target.partition("?")
    require(seen.headers.get("x-amz-content-sha256", body) == body, "the body's hash does not match")
    require({"host", "x-amz-date"} <= {*names.split(";")} <= seen.headers.keys(), "a signed header is missing")
    require(key_id.startswith("ASIA") == ("x-amz-security-token" in names), "a session token is missing or stray")
    headers = "".join(f"{name}:{' '.join(seen.headers[name].split())}\n" for name in names.split(";"))
    canonical = "\n".join([seen.method, quote(path), "&".join(sorted(query.split("&"))), headers, names, body])
    text = ["AWS4-HMAC-SHA256", seen.headers["x-amz-date"], scope, hashlib.sha256(canonical.encode()).hexdigest()]
    key = f"AWS4{SECRETS[key_id]}".encode()
    for part in [*scope.split("/"), "\n".join(text)]:
        key = hmac.digest(key, part.encode(), "sha256")
    require(key.hex() == given, "the signature does not match")
    return key_id


class Cloud(Upstream):
    """It also serves the plain paths below any prefix, as Bedrock's Mantle does. `requests` have their model."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.signers = []

    async def _handle(self, http):
        headers = {name.lower(): ",".join(http.headers.getall(name)) for name in http.headers}
        self.seen.append(seen := Seen(http.method, http.raw_path, headers, await http.read()))
        try:
            self.signers.append(signer_of(seen))
        except Refused as error:
            self.refusals.append(repr(error))
            return await self._send(http, aws_error(403, "InvalidSignatureException", str(error)))
        if http.path in self.pages:
            return await self._send(http, Raw(200, self.pages[http.path]))
        if http.method != "POST":
            return await self._send(http, aws_error(404, "UnknownOperationException", "no such page"))
        try:
            wire, request, streams = self._posted(http.path, json.loads(seen.body))
        except (Refused, KeyError, TypeError, ValueError) as error:
            self.refusals.append(repr(error))
            return await self._send(http, aws_error(400, "ValidationException", f"refused: {error!r}"))
        prompt = prompt_tokens(request)
        if self.window and prompt > self.window:
            self.overflows += 1
            said = (
                f"The model returned the following errors: prompt is too long: {prompt} tokens > {self.window} maximum"
            )
            return await self._send(http, aws_error(400, "ValidationException", said))
        self.requests.append(request)
        reply = self.model(request) if callable(self.model) else self.model.pop(0)
        if isinstance(reply, Raw):
            return await self._send(http, reply)
        reply = Reply(reply) if isinstance(reply, str) else reply
        tag = hashlib.sha256(json.dumps([without_marks(request), reply.text, reply.calls]).encode()).hexdigest()[:10]
        response = whole(wire, reply, request, tag, prompt)
        if not streams:
            return await self._send(http, Raw(200, response, {"x-amzn-requestid": tag}), reply)
        if wire == "converse":
            return await self._send(
                http, Raw(200, [event(*e) for e in converse.events(response, pieces)], FRAMES), reply
            )
        events = streamed(wire, response, request)
        if not _BEDROCK.fullmatch(http.path):
            return await self._send(http, Raw(200, events), reply)
        chunks = [{"bytes": base64.b64encode(each.partition(b"data: ")[2].strip()).decode()} for each in events]
        return await self._send(http, Raw(200, [event("chunk", chunk) for chunk in chunks], FRAMES), reply)

    def _posted(self, path, body):
        """The format, the checked request, and whether it asks for a stream."""
        if (bedrock := _BEDROCK.fullmatch(path)) and bedrock[2] == "converse":
            require("modelId" not in body, "a model in the body")
            converse.check(request := body | {"modelId": bedrock[1]}, "ConverseStream" if bedrock[3] else "Converse")
            return "converse", request, bool(bedrock[3])
        if found := bedrock or _VERTEX.fullmatch(path):
            require("anthropic_version" in body and "model" not in body, "no version, or a model in the body")
            streams = bool(bedrock[3]) if bedrock else found[2] != "r"
            require("stream" not in body if bedrock else bool(body.get("stream")) == streams, "a wrong `stream`")
            wire, body = "anthropic", body | {"model": found[1]}
        else:
            [wire], streams = [wire for wire, end in PATHS.items() if path.endswith(end)], body.get("stream")
        validate(wire, body)
        return wire, body, streams


def behind_tls(url, pem):
    """A server that ends TLS in front of another. It writes its key and certificate to the file `pem`."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=loopback")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = certificate.add_extension(address, critical=False).sign(key, hashes.SHA256())
    layout = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    pem.write_bytes(key.private_bytes(*layout) + certificate.public_bytes(layout[0]))
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pem)
    connections = []

    async def pump(reader, writer):
        with contextlib.suppress(OSError):
            while chunk := await reader.read(2**16):
                writer.write(chunk)
        writer.transport.abort()

    async def connect(reader, writer):
        connections.append((asyncio.current_task(), writer))
        theirs = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
        await asyncio.gather(pump(reader, theirs[1]), pump(theirs[0], writer))

    @contextlib.asynccontextmanager
    async def serving():
        async with await asyncio.start_server(connect, "127.0.0.1", 0, ssl=context) as server:
            yield f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            for task, writer in connections:
                writer.transport.abort()
                await task

    return on_a_thread(serving())


@functools.cache
def _session():
    return boto3.Session(aws_access_key_id="AKIADUMMY", aws_secret_access_key=SECRETS["AKIADUMMY"], region_name=REGION)


def boto(url, service="bedrock-runtime", session=None, attempts=1, **config):
    config = Config(retries={"total_max_attempts": attempts, "mode": "standard"}, defaults_mode="legacy", **config)
    session = session or _session()
    return contextlib.closing(session.client(service, endpoint_url=url, region_name=REGION, config=config))


class BotoAgent(Script):
    """An agent on boto3: with `converse`, or in the format `anthropic` with `invoke_model`."""

    def __init__(self, wire, client, stream=False, **script):
        super().__init__(wire, **script)
        self.client, self.stream, self.model = client, stream, CLAUDE

    def ask(self):
        take(self, self._converse_reply() if self.wire == "converse" else self._invoke_reply())
        return self.reply

    def answer(self, result):
        pairs = [(id, result) for id, _, _ in self.open_calls]
        self.history += getattr(self, f"_{self.wire}")(pairs, "", {}, None, None)[1:]
        return self

    def _converse_reply(self):
        if not self.stream:
            self.reply = self.client.converse(**self.request())
            return self.reply["output"]["message"]["content"]
        self.reply, blocks = self.client.converse_stream(**self.request()), []
        self.events = list(self.reply["stream"])
        for name, data in (pair for each in self.events for pair in each.items() if "Block" in pair[0]):
            if data["contentBlockIndex"] == len(blocks):
                blocks.append(data.get("start", {}))
            block = blocks[data["contentBlockIndex"]]
            _add(block, data.get("delta", {}))
            if name == "contentBlockStop" and "toolUse" in block:
                block["toolUse"]["input"] = json.loads(block["toolUse"]["input"])
            elif name == "contentBlockStop" and "text" in block.get("reasoningContent", ()):
                block["reasoningContent"] = {"reasoningText": block["reasoningContent"]}
        return blocks

    def _invoke_reply(self):
        body = self.request() | {"anthropic_version": "bedrock-2023-05-31"}
        given = {"modelId": body.pop("model"), "body": json.dumps(body)}
        if not self.stream:
            self.reply = self.client.invoke_model(**given)
            return json.load(self.reply["body"])["content"]
        self.reply, blocks = self.client.invoke_model_with_response_stream(**given), []
        self.events = [json.loads(each["chunk"]["bytes"]) for each in self.reply["body"]]
        for each in self.events:
            if each["type"] == "content_block_start":
                blocks.append(each["content_block"])
            elif each["type"] == "content_block_delta":
                _add(blocks[each["index"]], {key: value for key, value in each["delta"].items() if key != "type"})
            elif each["type"] == "content_block_stop" and "partial_json" in (block := blocks[each["index"]]):
                block["input"] = json.loads(block.pop("partial_json"))
        return blocks


def take(agent, content):
    """Add a reply's blocks to an agent's history."""
    agent.history.append({"role": "assistant", "content": content})
    agent.text = "".join(block.get("text", "") for block in content)
    calls = [block.get("toolUse", block) for block in content]
    agent.open_calls = [(c.get("toolUseId") or c["id"], c["name"], c["input"]) for c in calls if "input" in c]


def _add(block, delta):
    for key, value in delta.items():
        if isinstance(value, dict):
            _add(block.setdefault(key, {}), value)
        else:
            block[key] = block[key] + value if key in block else value
