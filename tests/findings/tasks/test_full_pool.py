from ...support.made import findings
from ..outages import FULL_POOL
from ..visits import Worker, on_rabbitmq, on_redis, running, taken, visit, visits

ID = "full-pool"


def severities(events, **options):
    return [one.severity for one in findings(ID, events, **options)]


def test_it_says_what_runs_and_for_how_long():
    [finding] = findings(ID, FULL_POOL)
    assert (finding.severity, finding.evidence["running"]) == ("warning", {"report": 1})
    assert 414 < finding.evidence["nothing_finished_s"] < 415


def test_the_flag_sets_the_time():
    workers = [Worker(runs=(running("a", -20),))]
    assert severities(visit(workers, on_redis(ready=5))) == ["info"]
    assert severities(visit(workers, on_redis(ready=5), stuck_after_s=30)) == ["warning"]


def test_one_worker_that_finishes_tasks_keeps_it_info():
    workers = [Worker(runs=(running("a", -400),)), Worker("w@b", active=1, starts=1)]
    assert severities(visit(workers, on_redis(ready=5))) == ["info"]


def test_with_no_times_it_goes_by_many_visits():
    def watched(seconds):
        return severities(visits([Worker(active=1)], on_redis(ready=5), until=seconds), until=400)

    assert (watched(200), watched(350)) == (["info"], ["warning"])


def test_a_long_task_with_nothing_behind_it():
    assert severities(visit([Worker(runs=(running("a", -4000),))], on_redis())) == []


def test_a_hung_pool_whose_prefetch_cannot_be_counted():
    assert severities(visit([Worker(runs=(running("a", -4000),))], on_rabbitmq())) == ["info"]


def test_one_that_has_ended_is_shown_at_its_worst():
    busy = visit([Worker(active=1, starts=1)], on_redis(ready=5), t=40)
    assert severities([*FULL_POOL, *busy, *visit([Worker()], on_redis(), t=70)]) == ["warning"]


def test_the_backlog_counts_those_past_the_sample():
    sample = tuple(taken(str(n), -50, eta=-5) for n in range(100))
    queue = on_redis(unacked=2119, scheduled=0, unacked_sample=sample)
    [finding] = findings(ID, visit([Worker(active=1)], queue))
    assert finding.evidence["waiting"] == 2119


def test_a_workers_empty_queue_is_no_second_finding():
    workers = [Worker(runs=(running("a", -400),), more_queues=("a-empty",))]
    for ready, subject in ((5, "celery"), (0, "a-empty")):
        events = visit(workers, on_rabbitmq("a-empty"), on_rabbitmq(ready=ready))
        assert [one.subject for one in findings(ID, events)] == [subject]
