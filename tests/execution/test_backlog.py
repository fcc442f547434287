from sbcray.execution.backlog import Backlog


def ids(tasks):
    return [task.sim for task in tasks]


def test_a_batch_is_what_waits_of_one_block():
    backlog = Backlog([1, 3, 4, 5, 6, 7, 12], lambda sim: None, may_stop=True, block=4)
    assert [ids(backlog.take(workers=8)) for _ in range(3)] == [[1, 3], [4, 5, 6, 7], [12]]
    assert (len(backlog), backlog.left) == (0, 7)


def test_a_block_that_crashed_twice_is_tried_one_suspect_at_a_time():
    backlog = Backlog(range(4), lambda sim: None, may_stop=False, block=2)
    for _ in range(2):
        backlog.blame(backlog.take(workers=1), "crashed", "It died.")
    batches = [backlog.take(workers=1) for _ in range(3)]
    assert list(map(ids, batches)) == [[0], [1], [2, 3]]
    assert [batch[0].suspect for batch in batches] == [True, True, False]
