"""What a job asks of a cluster. `test_autoscaler.py` puts it to a real one."""

from sbcray.execution.on_ray.demand import Demand

HOUR = 3600


def asks(demand, placed, pending, free, most, seconds_left=0, now=0):
    return demand.workers(
        placed=placed, pending=pending, free=free, most=most, seconds_left=seconds_left, now=now
    )


def test_it_asks_for_the_room_that_other_jobs_leave():
    assert asks(Demand(), placed=0, pending=0, free=3, most=4) == 3
    assert asks(Demand(), placed=3, pending=0, free=0, most=4) == 3
    assert asks(Demand(), placed=0, pending=0, free=0, most=4) == 1


def test_beyond_that_it_follows_the_work_that_is_left():
    demand = Demand()
    assert asks(demand, placed=4, pending=0, free=0, most=4, seconds_left=HOUR) == 8
    assert asks(demand, placed=4, pending=4, free=0, most=4, seconds_left=6 * 60) == 6
    assert asks(demand, placed=4, pending=2, free=0, most=4, seconds_left=60) == 4


def test_workers_that_are_slow_to_start_are_not_withdrawn():
    demand = Demand()
    assert asks(demand, placed=0, pending=0, free=4, most=4) == 4
    assert asks(demand, placed=0, pending=4, free=0, most=4, now=1) == 4
    assert asks(demand, placed=0, pending=4, free=0, most=4, now=HOUR) == 4


def test_scraps_that_add_up_to_a_worker_are_asked_for_only_once():
    demand = Demand()
    assert asks(demand, placed=2, pending=0, free=1, most=4) == 3
    assert asks(demand, placed=2, pending=1, free=1, most=4, now=1) == 3
    assert asks(demand, placed=2, pending=1, free=1, most=4, now=60) == 2
    assert asks(demand, placed=2, pending=0, free=1, most=4, now=61) == 2
    assert asks(demand, placed=2, pending=0, free=3, most=6, now=62) == 4  # a node has joined
