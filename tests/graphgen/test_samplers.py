from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphgen.rare import MIN_COVERAGE, sample_balanced_classes, sample_focus_classes, sample_rare_classes
from graphgen.samplers import sample_matching_target, sample_uniform
from scenemill.core.class_counts import GraphPool, compute_total_variation


def make_random_pool(graph_count, seed=0):
    coverage_NC = np.random.default_rng(seed).dirichlet([4, 3, 2, 1, 0.2], graph_count).astype(np.float32)
    return GraphPool(np.arange(graph_count), coverage_NC, np.arange(graph_count), np.zeros((graph_count, 0)))


def test_matching_reaches_feasible_target_that_uniform_sampling_misses():
    pool = make_random_pool(5000)
    target_C = np.array([0.3, 0.3, 0.2, 0.15, 0.05])
    rng = np.random.default_rng(1)
    matched_C = pool.compute_class_fractions(sample_matching_target(pool, 500, target_C, rng)[:500])
    uniform_C = pool.compute_class_fractions(sample_uniform(pool, rng)[:500])
    assert compute_total_variation(matched_C, target_C) < 0.005
    assert compute_total_variation(uniform_C, target_C) > 0.05


@given(st.integers(1, 60), st.integers(0, 30), st.integers(0, 99))
def test_samplers_return_deterministic_permutations(count, extra_count, seed):
    pool = make_random_pool(count + extra_count, seed)
    target_C = np.array([0, 0, 0, 0.5, 0.5])
    for sample_pool in (partial(sample_uniform, pool), partial(sample_matching_target, pool, count, target_C)):
        permutation = sample_pool(np.random.default_rng(seed)).tolist()
        assert sorted(permutation) == list(range(count + extra_count))
        assert permutation == sample_pool(np.random.default_rng(seed)).tolist()


def test_matching_does_not_favour_mostly_unlabelled_frames():
    pool = make_random_pool(2000)
    pool.coverage_NC[::4] *= 0.1
    indices = sample_matching_target(pool, 500, np.array([0.1, 0.1, 0.2, 0.3, 0.3]), np.random.default_rng(0))[:500]
    assert (indices % 4 == 0).mean() < 0.35


def test_rare_class_sampling_follows_softmax_of_rarity():
    coverage_NC = np.zeros((30_000, 4), np.float32)
    coverage_NC[:, 0] = 0.9
    coverage_NC[:10_000, 1] = 0.006
    coverage_NC[10_000:20_000, 2] = 0.033
    coverage_NC[20_000:, 3] = 0.001
    result = sample_rare_classes(coverage_NC, 4000, np.random.default_rng(0))
    fractions_C = coverage_NC.sum(axis=0) / coverage_NC.sum()
    expected_ratio = np.exp((fractions_C[2] - fractions_C[1]) / 0.01)
    assert result.requested_C[1] / result.requested_C[2] == pytest.approx(expected_ratio, rel=0.1)
    # The last class never reaches MIN_COVERAGE.
    assert result.requested_C[[0, 3]].tolist() == [0, 0]
    assert np.bincount(result.graph_indices // 10_000).tolist() == result.satisfied_C[1:3].tolist()


@given(st.integers(0, 80), st.integers(0, 99))
def test_class_sampling_has_no_duplicates_and_reports_shortfall(count, seed):
    coverage_NC = make_random_pool(50, seed).coverage_NC[:, 3:] ** 3
    for sample_classes in (sample_rare_classes, sample_focus_classes):
        result = sample_classes(coverage_NC, count, np.random.default_rng(seed))
        assert len(set(result.graph_indices.tolist())) == len(result.graph_indices) == result.satisfied_C.sum()
        assert result.requested_C.sum() == count
        assert (coverage_NC[result.graph_indices].max(axis=1) >= MIN_COVERAGE).all()


def test_balanced_sampling_equalises_presence_despite_co_occurrence():
    rng = np.random.default_rng(0)
    coverage_NC = (rng.random((5000, 4)) < [0.7, 0.3, 0.05, 0.001]) * 0.01
    draw = sample_balanced_classes(coverage_NC, 300, rng)
    presence_C = (coverage_NC[draw.graph_indices] > 0).sum(axis=0)
    assert len(set(draw.graph_indices)) == 300
    assert np.ptp(presence_C[:3]) <= 2
    assert presence_C[3] == np.count_nonzero(coverage_NC[:, 3])
    assert (draw.satisfied_C < draw.requested_C).tolist() == [False, False, False, True]
