"""Keys here are made up, and joined from pieces so that no scanner takes them for real."""

import json
import logging
import random
import string

import pytest

from clearhead.text.masking import MARKER, masked, masked_json
from clearhead.toolcalls import ToolCall, describe
from clearhead.wire.message import Part


def made_up(length, alphabet=string.ascii_letters + string.digits, seed=0):
    return "".join(random.Random(length + seed).choices(alphabet, k=length))


TOKEN, HEX = made_up(32), made_up(40, "0123456789abcdef")
UUID = "3f2b8c1e-7a4d-4e9b-b6c2-91d05e7f3a68"
SHAPED = [
    "sk-" + made_up(48),
    "sk-" + "proj-" + made_up(20) + "_" + made_up(60),
    "sk-" + "ant-api03-" + made_up(40) + "-" + made_up(52),
    "gh" + "p_" + made_up(36),
    "github" + "_pat_11" + made_up(20) + "_" + made_up(59),
    "gl" + "pat-" + made_up(20),
    "AK" + "IA" + made_up(16, string.ascii_uppercase + "234567"),
    "AI" + "za" + made_up(35),
    "xo" + "xb-2048-4096-" + made_up(24),
    "sk" + "_live_" + made_up(24),
    "hf" + "_" + made_up(34, string.ascii_letters),
    "npm" + "_" + made_up(36),
    "ey" + "JhbGciOiJIUzI1NiJ9.ey" + "J" + made_up(30) + "." + made_up(43),
]
NAMED = [
    ('curl -H "Authorization: Bearer §" https://shop.test/orders', TOKEN),
    ("authorization: bearer §", "abc123"),
    ("Proxy-Authorization: Basic §\nHost: shop.test", "YW5uOnMzY3JldA=="),
    ('headers = {"Authorization": "Token §"}', HEX),
    ("use Bearer § for it", TOKEN),
    ("curl -H 'X-Api-Key: §' shop.test", HEX),
    ("Cookie: §\nAccept: */*", "sid=8f3a; theme=dark"),
    ("< Set-Cookie: §", f"sid={TOKEN}; Path=/; HttpOnly"),
    ("postgresql://app:§@db.test:5432/shop", "p@ss-w0rd"),
    ("redis://:§@cache.test", "swordfish"),
    ("git clone https://§@git.test/shop.git", HEX),
    ("https://shop.test/a?access_token=§&page=2", "abcdefgh"),
    ("https://files.test/a?sv=1&sig=§&se=2", TOKEN + "%3D"),
    ("https://hooks.slack" + ".com/services/§", f"T0001/B0002/{TOKEN}"),
    ("Server=db;User Id=app;Password=§;Encrypt=true", "swordfish"),
    ("host=db password=§ dbname=shop", "swordfish"),
    ("mysql -u root -p§ shop", "swordfish"),
    ("sshpass -p '§' ssh db", "two words"),
    ("docker login -u ann -p § registry.test", "hunter2"),
    ("redis-cli -h db -a § ping", "hunter2"),
    ("curl -s \\\n  -u ann:§ https://shop.test", "hunter2"),
    ("deploy --password § --force", "swordfish"),
    ("deploy --api-key=§", "swordfish"),
    ("aws configure set aws_secret_access_key §", made_up(20) + "/" + made_up(19)),
    ("machine git.test\n  login ann\n  password §\n", "swordfish"),
    ("//npm.test/:_authToken=§", UUID),
    ("SECRET_KEY_BASE=§", HEX),
    ("- name: API_KEY\n  value: §", "hunter2"),
    ('{"name": "DB_PASSWORD", "value": "§"}', "swordfish"),
    ("DB_PASSWORD: §", "S3cretPass"),
    ("Your API key: §", "abc123def456"),
    ("CREATE USER ann WITH PASSWORD '§';", "swordfish"),
    ('{"token": "§"}', "tok_9f8e7d6c"),
    ("PGPASSWORD=§ psql", "swordfish"),
    ("export STRIPE_KEY=§", HEX),
    ("KEY=§", TOKEN),
    ("HEROKU_API_KEY=§\nPORT=80", UUID),
    ("DB_PASS=§", "P@ssw0rd!"),
    ("SECRET_KEY=§", "k9#f)2&x^8_v!m"),
    ("GITHUB_TOKEN=§", "swordfish"),
    ("db:\n  password: §\n  port: 5432", "swordfish"),
    ("password: § # rotate", "hunter2"),
    ("password = §", "Winter2031"),
    ('{"user": "ann", "password": "§"}', "correct horse battery staple"),
    ('{"password": "§", "port": 1}', "zażółć-gęślą"),
    ('{"password": "§", "port": 1}', 'qu\\"ote\\\\'),
    ("{'client_secret': '§'}", "swordfish"),
    ('password: str = "§"', "hunter2"),
    ('os.environ["API_KEY"] = "§"', "hunter2"),
    ('setenv("API_KEY", "§")', TOKEN),
    ('const token = "§";', TOKEN),
    ('apiKey := "§"', HEX),
    ("<password>§</password>", "swordfish"),
    ("My password is § and it fails", "hunter2"),
    ("**Password:** §", "hunter2"),
    ('"password": "§', "cut-sho"),
]
ORDINARY = [
    "token = get_token()",
    "password: str",
    "password: SecretStr | None = None",
    "secret: Uint8Array",
    'api_key=os.environ["X"]',
    "max_tokens=4096, max_token=4096",
    "connect(user=user, password=password)",
    "connect(\n    password=db_password,\n    api_key=key\n)",
    "password = form.cleaned_data.password1",
    "self.password = password2",
    "SECRET_KEY = settings.SECRET_KEY",
    "API_KEY=process.env.API_KEY",
    "const apiKey = await load();",
    'if password == "": raise Refused("password: too short")',
    'password = input("password: ") or ask("again")',
    'url = "?password=" + quote(password) + "&x=1"',
    'headers = {"Authorization": f"Bearer {token}", "X-Api-Key": api_key}',
    'curl -H "Authorization: Bearer $TOKEN" -u "$USER:$PASSWORD"',
    "Authorization: Bearer <token>",
    "API_KEY=your-key-here\nPASSWORD=${DB_PASSWORD}\nSECRET=\nTOKEN=...",
    "password: ${{ secrets.PASSWORD }}",
    'CLIENT_SECRET = "client_secret"',
    'api_key = "OPENAI_API_KEY"',
    '{"password": "Enter your password", "required": ["password", "username"]}',
    'key = "name"; token = "identifier"; pad_token = "<|endoftext|>"',
    "sorted(rows, key=lambda row: row.key)",
    f'cache_key = "{HEX}"; key = "{UUID}"; key: Build-Linux-{HEX}',
    f'{{"next_page_token": "{TOKEN}", "idempotency_key": "{TOKEN}"}}',
    f"commit {HEX}\nid {UUID}\nsha256:{HEX}{HEX[:24]}",
    "postgresql://app:{password}@db/shop https://shop.test:8443/a@b ssh://git@git.test",
    "mkdir -p build && ssh -p 2222 db && docker run -p 80:80 -u 1000:1000 shop",
    "mysql -u root -p shop\nmkdir -pv build",
    f"SECRET_KEY_HASH={HEX} API_KEY_ID={UUID} TOKEN_LIMIT=4096 PASSWORD_FIELD='secret_word'",
    "api_key: Long-lived key of the account.",
    "PWD=/home/ann/shop",
    "--- PASS: TestBase64Decoder (0.01s)",
    "cookie = request.cookies.get(name)",
    'credentials: "same-origin"',
    "task-" + made_up(32) + " .sk-toggleable__label-arrow hf_hub_download_with_retries",
    'if line == "-----BEGIN RSA PRIVATE' + ' KEY-----":\n    return parse(line)',
    "A bearer authentication scheme, where the password is required.",
]


@pytest.mark.parametrize("key", SHAPED, ids=range(len(SHAPED)))
@pytest.mark.parametrize("around", ["§", "Zażółć § now", "-§", '"a\\n§\\n"', "\x1b[32m§\x1b[0m", "x%3D§", "密钥§。"])
def test_a_key_is_known_by_its_shape(key, around):
    assert masked(around.replace("§", key)) == around.replace("§", MARKER)


@pytest.mark.parametrize(("around", "secret"), NAMED, ids=[around for around, _ in NAMED])
def test_a_secret_goes_and_its_name_stays_also_inside_json(around, secret):
    text, wanted = around.replace("§", secret), around.replace("§", MARKER)
    assert masked(text) == wanted
    assert masked(wanted) == wanted
    for _ in range(2):
        text, wanted = (json.dumps({"out": each}, ensure_ascii=False) for each in (text, wanted))
        assert masked(text) == wanted


@pytest.mark.parametrize("text", ORDINARY, ids=range(len(ORDINARY)))
def test_ordinary_code_is_left_alone(text):
    assert masked(text) == text
    assert masked(json.dumps(text)) == json.dumps(text)


@pytest.mark.parametrize("margin", ["", "    ", "  12\t", "│ ", "+"])
@pytest.mark.parametrize("is_cut", [False, True])
def test_a_private_key_is_masked_line_by_line(margin, is_cut):
    body = [made_up(30, seed=seed) + "/+" + made_up(32, seed=seed) for seed in range(4)] + ["Qk9P=="]
    lines = ["-----BEGIN RSA PRIVATE" + " KEY-----", *body, "-----END RSA PRIVATE" + " KEY-----", f"commit {HEX}"]
    text = "\n".join(margin + line for line in (lines[:4] if is_cut else lines))
    for form in (text, json.dumps(text)):
        result = masked(form)
        assert not any(line[:6] in result or line[-6:] in result for line in body)
        assert result.count("\n") == form.count("\n") and result.count("\\n") == form.count("\\n")
        assert "BEGIN RSA" in result and (is_cut or HEX in result)


def test_any_mixture_keeps_its_lines_and_loses_its_secrets():
    chance = random.Random(1)
    lines = [*ORDINARY[:-2], *SHAPED, *(around.replace("§", secret) for around, secret in NAMED)]
    for _ in range(100):
        chosen = chance.sample(lines, 8)
        assert masked("\n".join(chosen)) == "\n".join(map(masked, chosen))


def test_a_document_is_masked_by_its_names_and_stays_a_document():
    document = {"password": "two words", "max_tokens": 5, "key": "name", "rows": [{"note": f"use {SHAPED[0]}"}]}
    assert masked_json(document) == {**document, "password": MARKER, "rows": [{"note": f"use {MARKER}"}]}


def test_a_call_is_masked_before_it_is_clipped():
    for padding in range(60, 110):
        command = f"echo {'x' * padding} {SHAPED[0]}"
        assert SHAPED[0][:6] not in describe(ToolCall(Part("call", json.dumps({"command": command}), name="bash")))
    call = Part("call", json.dumps({"user": "ann", "password": "two words"}), name="log_in")
    assert describe(ToolCall(call)) == f"log_in(user=ann, password={MARKER})"


def test_our_logger_masks_messages_and_tracebacks(caplog):
    log = logging.getLogger("clearhead")
    log.warning("%s: %s", "shop", f"Authorization: Bearer {TOKEN}")
    log.error("failed", exc_info=ValueError(f"bad key {SHAPED[0]}"))
    log.error("failed %d times", 2, exc_info=ValueError("no secret"))
    assert TOKEN not in caplog.text and SHAPED[0] not in caplog.text
    assert f"shop: Authorization: Bearer {MARKER}" in caplog.text and f"ValueError: bad key {MARKER}" in caplog.text
    assert caplog.records[2].args == (2,) and caplog.records[2].exc_info
