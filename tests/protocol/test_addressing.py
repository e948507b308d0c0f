import pytest
from hypothesis import given
from hypothesis import strategies as st
from kombu import pidbox

from pidbox_probe.protocol import addressing, names

WORKERS = frozenset({"a@x", "a@x.y", "b@x", "A@X"})
some_text = st.text("abx@.*?[]^$+(|)\\!A", max_size=6) | st.sampled_from(sorted(WORKERS))


def runs(worker, body):
    """kombu's own verdict."""
    node, ran = pidbox.Mailbox("celery").Node(worker), []
    node.dispatch = lambda **_: ran.append(True)
    try:
        node.handle_message(body)
    except Exception:
        return False
    return bool(ran)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@given(
    destination=st.none()
    | st.integers(0, 2)
    | some_text
    | st.lists(some_text | st.none(), max_size=3),
    pattern=st.none() | some_text,
    matcher=st.sampled_from([None, "", "glob", "pcre"]),
)
def test_it_judges_as_a_worker_does(destination, pattern, matcher):
    body = {"method": "ping", "destination": destination, "pattern": pattern, "matcher": matcher}
    expected = {worker for worker in WORKERS if runs(worker, body)}
    assert addressing.addressed(addressing.read(body), WORKERS) == expected


@pytest.mark.parametrize(
    ("pattern", "matcher"),
    [("(a|aa)+$", "pcre"), ("((a{999}){999}){999}", "pcre"), ("*" * 999, "glob"), ("a", "custom")],
)
def test_what_cannot_be_judged_is_not_guessed(pattern, matcher):
    to = addressing.read({"pattern": pattern, "matcher": matcher})
    assert addressing.addressed(to, frozenset({"a" * 80 + "!"})) is None


@pytest.mark.parametrize("template", ["%h", "web@%h", "web@%n", "%n@%d", "web@", "@host", "host"])
def test_a_node_name_is_expanded_as_celery_does(template, monkeypatch):
    from celery.utils import nodenames

    monkeypatch.setattr(nodenames, "gethostname", lambda: "pod.example.org")
    expected = nodenames.host_format(nodenames.default_nodename(template))
    assert names.node_name(template, "pod.example.org") == expected
