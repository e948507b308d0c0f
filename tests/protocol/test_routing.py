import pytest

from pidbox_probe.protocol.routing import matches, queues_for


@pytest.mark.parametrize(
    ("binding_key", "hits", "misses"),
    [
        ("task.#", ["task", "task.a", "task.a.b"], ["tasks.a", "a.task"]),
        ("*.mail", ["a.mail"], ["mail", "a.b.mail"]),
        ("#.a.*.#", ["a.b", "x.y.a.b.c"], ["x.a"]),
        ("a*", ["a*"], ["ab"]),
        ("a.b", ["a.b"], ["axb", "a.b.c"]),
        ("#." * 100 + "z", ["a." * 100 + "z"], ["a." * 100 + "y"]),
    ],
)
def test_binding_keys(binding_key, hits, misses):
    assert [key for key in hits + misses if matches(binding_key, key)] == hits


def test_a_queues_name_wins_over_the_bindings():
    keys = {"all": "#", "mail": "mail.*"}
    assert queues_for("mail", keys) == {"mail"}
    assert queues_for("mail.send", keys) == {"all", "mail"}
