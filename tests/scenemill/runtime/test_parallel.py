import itertools

import pytest

from scenemill.runtime.parallel import map_with_prefetch


def test_results_are_ordered_and_prefetch_is_bounded():
    numbers = itertools.count()
    squares = map_with_prefetch(lambda number: number**2, numbers, prefetch_count=3)
    assert list(itertools.islice(squares, 5)) == [0, 1, 4, 9, 16]
    assert next(numbers) == 5 + 3


def test_results_before_iterator_failure_are_yielded():
    results = []
    with pytest.raises(ZeroDivisionError):
        results.extend(map_with_prefetch(str, (6 // number for number in (3, 2, 0, 1)), prefetch_count=4))
    assert results == ["2", "3"]
