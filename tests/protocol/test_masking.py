import json
import subprocess
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pidbox_probe.protocol.masking import mask, mask_text
from pidbox_probe.protocol.text import plain, shell

from .test_bodies import data


@pytest.mark.parametrize(
    "value",
    [
        {"password": "PLANTED"},
        {"AWS_SECRET_ACCESS_KEY": ["PLANTED"]},
        {"broker": {"alternates": ["amqp://user:PLANTED@host//"]}},
        {"url": "redis://:PL@N/PLANTED@host/0"},
        {"hook": "https://example.org/?token=PLANTED&x=1"},
        {"db": "host=db password=PLANTED"},
        {"headers": [["Authorization", "PLANTED"]]},
        {"error": "Failed({'api_key': 'PLANTED'})"},
        {"amqp://u:PLANTED@host": 1},
        [{"name": "pay", "args": ["PLANTED"], "kwargs": {"card": "PLANTED"}}],
        [{"request": {"args": "('PLANTED',)"}}],
        {"include": [], "our_own_setting": "PLANTED"},
        {"pem": "-----BEGIN RSA PRIVATE KEY-----\nPLANTED"},
        {"x" * 150 + "_password": "PLANTED"},
        {"env": [{"name": "DB_PASSWORD", "value": "PLANTED"}]},
        {"env": [{"ParameterValue": "PLANTED", "ParameterKey": "dbPass"}]},
        {"env": [{"name": "My API Key", "value": "PLANTED"}]},
        {"primaryKey": "PLANTED"},
        {"argv": ["tool", "--token", "PLANTED"]},
        {"argv": ["tool", "--api-key", "--PLANTED", "PLANTED"]},
        {"argv": ["redis-cli", "-a", "PLANTED"]},
        {"argv": ["curl", "-H", "Authorization:", "Token", "PLANTED"]},
        {"flat": ["user", "me", "password", "PLANTED"]},
        {"pairs": [["db.password", "a.PLANTED"]]},
        {"headers": [[b"cookie", "PLANTED"]]},
        {"total": {"password": "PLANTED"}},
        ["password", "PLANTED"],
    ],
    ids=str,
)
def test_a_secret_is_masked(value):
    assert "PLANTED" not in json.dumps(mask(value))


NAMES = [
    *("stripeKey", "StripeKey", "STRIPE_KEY", "stripe-key", "stripe.key", "STRIPEKEY", "key2"),
    *("DB_PASS", "dbPass", "PGPASS", "awsCreds", "AWS_CREDS", "PassWord", "X-Api-Key"),
    *("auth_header", "Proxy-Authorization", "Set-Cookie", "sessionid", "SIGNING_KEY_B64"),
]
FORMS = [
    "{}={}",
    "{} = {}",
    "{}: {}",
    "{}:\n  {}",
    "{} => {}",
    "http://host/?a=1&{}={}",
    "run --{} {}",
    "Command '['run', '--{}', '{}']' returned 1",
    "[('{}', '{}')]",
    "env['{}'] = '{}'",
    '{{"{}": "{}"}}',
    '{{"{}": ["a", "{}"]}}',
    '"{{\\"{}\\": \\"{}\\"}}"',
    "&quot;{}&quot;:&quot;{}&quot;",
    "%22{}%22%3A%22{}",
    '{{"name": "{}", "value": "{}"}}',
    '<add value="{1}" name="{0}"/>',
    "<{0}>{1}</{0}>",
    '<ns:{0} type="text">{1}</ns:{0}>',
    "the {} is {}",
    "{} {}",
    "{}[0]={}",
    "user%5B{}%5D={}",
    "- name: {}\n  value: {}",
    "<property><name>{}</name><value>{}</value></property>",
]


@pytest.mark.parametrize("form", FORMS)
def test_no_part_of_a_named_secret_is_left(form):
    for name in NAMES:
        for sign in " &;,'\"\n@/\\)":
            secret = f"PLANTED{sign}PLANTED"
            masked = mask({"error": form.format(name, secret), "more": {name: secret}})
            assert "PLANTED" not in json.dumps(masked), (name, sign)
            assert f"more.{name}" in masked.secrets


@pytest.mark.parametrize(
    "text",
    [
        "Authorization: Token PLANTED",
        'Authorization: Digest username="me", response="PLANTED"',
        "Authorization: AWS4-HMAC-SHA256 Credential=PLANTED, Signature=PLANTED",
        "Cookie: theme=dark; other=PLANTED",
        "sent Basic PLANTED==",
        "password=None&PLANTED",
        "password=***PLANTED",
        "password=''PLANTED",
        "password=true, PLANTED",
        "password=null\nPLANTED",
        "jdbc:oracle:thin:me/PLANTED@host",
        "mysql -pPLANTED",
        "curl -u me:PLANTED host",
        "me:PLANTED@tcp(host)/db",
        "amqp://me:PLANTED PLANTED@host",
        "amqp://me:PLANTED://PLANTED@host",
        "amqp://me:" + "PLANTED" * 50_000 + "@host",
        "amqp:\\/\\/me:PLANTED/PLANTED@host",
        "sentinel://:PLANTED@one;sentinel://:PLANTED@two",
        "CREATE USER me PASSWORD 'PLANTED'",
        "AKIA0123456789ABCDEF PLANTED",
    ],
    ids=lambda text: text[:40],
)
def test_a_secret_in_text_is_masked(text):
    masked = mask({"error": text})
    assert "PLANTED" not in json.dumps(masked) and masked.paths == ("error",)


def test_the_text_before_a_secret_and_the_next_option_are_kept():
    body = {"error": "host=db password=a b", "argv": ["run", "--token", "a", "--fast"]}
    assert mask(body) == (
        {"error": "host=db password=***", "argv": ["run", "--token", "***", "--fast"]},
        ("error", "argv[]"),
        ("error", "argv[]"),
    )


def test_a_message_of_our_own_keeps_its_advice():
    assert (
        mask_text("cannot reach redis://me:pw@host?password=a&b (refused). Check the port.")
        == "cannot reach redis://me:***@host?password=*** (refused). Check the port."
    )
    advice = "cannot read secrets.jsonl: No such file. Try redis://host:port."
    assert mask_text(advice) == advice


@pytest.mark.parametrize(
    "unit",
    [
        *("a", "A", " ", "\\", "key", "key ", "key=", "key=*", "key='", "key'", "key=None, "),
        *("://", "://a:", "://a@", "a:", ":a", "@", ";a", "<a:", "value ", "-", "Basic ", "eyJ "),
        *("password ", "key=* ", "key=*,", "\n", "key\n"),
    ],
)
def test_hostile_text_costs_linear_time(unit):
    def cpu_s(chars):
        text = f"@ key {unit * (chars // len(unit))}"
        began = time.process_time()
        mask([text])
        mask_text(text)
        return time.process_time() - began

    # Sixteen times the text would take 256 times as long, were it quadratic.
    assert cpu_s(160_000) < 80 * max(cpu_s(10_000), 0.002)


@pytest.mark.parametrize(
    "value",
    [
        ["app.reset_password", "app.send_mail"],
        ["app.rotate_key [routing_key=auth rate_limit=10/m]"],
        {"total": {"app.refresh_token": 3}},
        {"include": ["auth", "billing"], "task_routes": {"app.auth": {"queue": "auth"}}},
        {"routingKey": "a", "monkey": "b", "hostname": "auth@host"},
        {"url": "sentinel://:********@one:26379;sentinel://:********@two:26379"},
        {"error": "KeyError: 5 at http://host:8080/path"},
        {"routing_key": "celery", "unacked_key": "unacked"},
        {"broker_url": "amqp://guest:********@host//", "password": None},
        {"task_id": "8c6c1a52-3a4e-4c59-9a3a-0d3f5a1d2e10", "terminate": True},
    ],
    ids=str,
)
def test_what_is_no_secret_is_kept(value):
    assert mask(value) == (value, (), ())


def test_a_secret_past_the_kept_part_is_still_located():
    masked = mask({"padding": ["x" * 100] * 200, "deep": {"token": "PLANTED"}})
    assert masked.secrets == ("deep.token",) and len(json.dumps(masked.value)) < 5000


@given(data)
def test_any_body_becomes_bounded_json(value):
    assert len(json.dumps(mask([value] * 500).value, allow_nan=False, ensure_ascii=False)) < 30_000


@given(st.text(st.characters(exclude_categories=())))
def test_plain_text_is_printable(text):
    assert plain(text).isprintable()


def test_a_pasted_command_gets_its_words_unchanged():
    words = ["a b", "$(false)", "it's", "\x06\x16x\\'", "é\n`x`"]
    printed = subprocess.check_output(["bash", "-c", shell("printf", "%s|", *words)])
    assert printed.decode() == "|".join(words) + "|"
