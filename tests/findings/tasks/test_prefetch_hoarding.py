from ...support.made import answered, findings
from ...support.stories import look

ID = "prefetch-hoarding"

HOARDING = {"w@a": (2, 6), "w@b": (0, 0)}
EVEN = {"w@a": (2, 0), "w@b": (2, 0)}


def test_one_holds_tasks_while_another_idles():
    [finding] = findings(ID, look(1, HOARDING), until=9000)
    assert (finding.severity, finding.subject, finding.active) == ("warning", "w@a", True)
    assert finding.evidence["could_start"] == 2


def test_one_look_of_two_is_info_and_ends():
    [finding] = findings(ID, [*look(1, HOARDING), *look(30, EVEN)])
    assert (finding.severity, finding.active) == ("info", False)


def test_a_fleet_that_is_busy_everywhere_is_not_hoarding():
    assert findings(ID, look(1, {"w@a": (2, 6), "w@b": (2, 6)})) == []


def test_late_acks_are_advised_only_where_they_are_off():
    [finding] = findings(ID, look(1, HOARDING))
    assert "task_acks_late" in finding.remedy
    late = answered(0, "registered", result=["nap [acks_late=True]"])
    [finding] = findings(ID, [*late, *look(1, HOARDING)])
    assert "task_acks_late" not in finding.remedy
    assert "worker_prefetch_multiplier to 1" in finding.remedy


def test_it_ends_with_a_free_slot_also_where_nothing_shows_what_is_reserved():
    idle = answered(30, "active", result=[])
    [finding] = findings(ID, [*look(1, HOARDING), *idle], until=100)
    assert not finding.active
