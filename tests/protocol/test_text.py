import pytest

from pidbox_probe.protocol.text import percent


@pytest.mark.parametrize(
    ("share", "text"), [(0, "0.0%"), (0.0002, "under 0.1%"), (0.002, "0.2%"), (1, "100.0%")]
)
def test_a_small_share_does_not_read_as_none(share, text):
    assert percent(share) == text
