import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pidbox_probe.protocol.masking import mask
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
    ],
    ids=str,
)
def test_a_secret_is_masked(value):
    assert "PLANTED" not in json.dumps(mask(value))


@pytest.mark.parametrize(
    "value",
    [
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
