import base64
import builtins
import collections
import datetime
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kombu import compression, serialization

from pidbox_probe.protocol import bodies

data = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False)
    | st.text(),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=4), inner, max_size=4)
    ),
)


@given(data, st.integers(0, pickle.HIGHEST_PROTOCOL))
def test_pickled_data_reads_as_pickle_would_read_it(value, protocol):
    assert bodies.loads(pickle.dumps(value, protocol), bodies.PICKLE) == value


@pytest.mark.parametrize("serializer", ["json", "msgpack", "pickle"])
@pytest.mark.parametrize("kind", compression.encoders())
def test_what_kombu_writes_is_read(serializer, kind):
    content_type, _, body = serialization.dumps({"method": "pïng"}, serializer)
    assert bodies.loads(compression.compress(body, kind)[0], content_type, kind) == {
        "method": "pïng"
    }


@pytest.mark.parametrize("kind", [kind for kind in compression.encoders() if "brotli" not in kind])
def test_a_compression_bomb_is_refused(kind):
    bomb = compression.compress(b" " * (bodies.MAX_BODY_BYTES + 9), kind)[0]
    with pytest.raises(bodies.Unreadable, match="larger than 16 MiB"):
        bodies.loads(bomb, bodies.JSON, kind)


def test_a_pickle_imports_and_calls_nothing(monkeypatch):
    body = pickle.dumps([datetime.date(2026, 1, 1), {1}, collections.OrderedDict(a=1)])
    with monkeypatch.context() as patched:
        patched.setattr(builtins, "__import__", None)
        value = bodies.loads(body, bodies.PICKLE)
        called = bodies.loads(b"cos\nabort\n(tR.", bodies.PICKLE)
    assert (value, called) == ([{"<class>": "date"}, [1], {"a": 1}], {"<class>": "abort"})


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (b"[" + b"0," * 2_000_000 + b"0]", bodies.JSON),
        (b"\xdd\xff\xff\xff\xff", bodies.MSGPACK),
        (b"\x91" * 100_000, bodies.MSGPACK),
        (b"N" * 2_000_000 + b".", bodies.PICKLE),
        (b"\x8e" + b"\xff" * 7 + b"\x0f.", bodies.PICKLE),
        (b'{"PLANTED', bodies.JSON),
    ],
    ids=range(6),
)
def test_a_body_past_a_limit_is_refused_without_being_quoted(body, content_type):
    with pytest.raises(bodies.Unreadable) as caught:
        bodies.loads(body, content_type)
    assert "PLANTED" not in str(caught.value)


def signed(signature, content_type=b"application/json", body=b'{"a": 1}'):
    return base64.b64encode(b"\0\1".join([b"ca 7", signature, content_type, b"utf-8", body]))


@given(st.lists(st.binary(max_size=40), max_size=6).map(b"\0\1".join))
def test_a_signature_may_hold_the_separator_as_on_celery_5_3(signature):
    assert bodies.loads(signed(signature), bodies.SIGNED) == {"a": 1}


@pytest.mark.parametrize("body", [b"UExBTlRFRA==", signed(b"s", b"application/data", signed(b"s"))])
def test_raw_data_and_nested_signatures_are_refused(body):
    with pytest.raises(bodies.Unreadable, match="not a body of the auth serializer"):
        bodies.loads(body, bodies.SIGNED)


def test_json_under_a_type_of_the_apps_own_is_read():
    assert bodies.loads(b"[1]", "application/x-orjson") == [1]
