import os
import time
from functools import partial

import pytest

from scenemill.errors import InputError
from scenemill.runtime.child_process import SubprocessCrashError, map_in_subprocesses
from scenemill.runtime.parallel import THREAD_COUNT


def describe_items(items):
    for item in items:
        if item == "invalid":
            raise InputError("the item is invalid")
        yield 6 // item, os.getpid(), THREAD_COUNT


def iterate_until_closed(directory, items):
    try:
        for item in items:
            time.sleep(0.01)
            yield item
    finally:
        (directory / str(items[0])).write_text(str(item))


def test_items_are_dealt_out_and_results_are_ordered():
    results = []
    with pytest.raises(InputError, match="the item is invalid"):
        results.extend(map_in_subprocesses(describe_items, [1, 2, 3, "invalid", 6], 2))
    quotients, process_ids, thread_counts = zip(*results, strict=True)
    assert (quotients, thread_counts) == ((6, 3, 2), (1, 1, 1))
    assert os.getpid() != process_ids[0] == process_ids[2] != process_ids[1]


def test_a_crash_is_reported_with_its_cause():
    with pytest.raises(SubprocessCrashError, match=r"exit status 1: .*ZeroDivisionError"):
        list(map_in_subprocesses(describe_items, [0], 1))


def test_closing_stops_every_child_after_its_cleanup(tmp_path):
    results = map_in_subprocesses(partial(iterate_until_closed, tmp_path), range(20_000), 2)
    assert next(results) == 0
    results.close()
    assert [int((tmp_path / name).read_text()) < 19_998 for name in "01"] == [True, True]
