import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from acinus.utils.concurrency import LazyValue, limit_blas_to_one_thread, parallel_map


def get_blas_thread_counts():
    return [library["num_threads"] for library in threadpool_info() if "openblas64_" in library["filepath"]]


def test_parallel_map_preserves_order_with_bounded_prefetch():
    consumed_items = []

    def iter_items():
        for item in range(200):
            consumed_items.append(item)
            yield item

    for index, result in enumerate(parallel_map(lambda item: item**2, iter_items(), workers=3)):
        assert result == index**2
        assert len(consumed_items) <= index + 10


def test_parallel_map_propagates_worker_exception():
    with pytest.raises(ZeroDivisionError):
        list(parallel_map(lambda item: 1 / (item - 50), range(10_000), workers=2))


def test_lazy_value_computes_once_for_concurrent_callers():
    computed_values = []
    barrier = threading.Barrier(8)

    def compute_value():
        computed_values.append(np.sort(np.arange(10**6)[::-1]))
        return computed_values[-1]

    lazy_value = LazyValue(compute_value)

    def get_value(_):
        barrier.wait()
        return lazy_value()

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(get_value, range(8)))
    assert len(computed_values) == 1
    assert all(result is results[0] for result in results)


def test_limit_blas_to_one_thread_restores_previous_limit():
    if not get_blas_thread_counts():
        pytest.skip("this NumPy does not use OpenBLAS")
    with threadpool_limits(2):
        with limit_blas_to_one_thread():
            assert get_blas_thread_counts() == [1]
        assert get_blas_thread_counts() == [2]
