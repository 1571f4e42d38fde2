"""The distribution and the interval, against scipy, statsmodels and the textbook's matrices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.regression.linear_model import WLS

from clew.workshop.statistics import critical_t, design, estimate, standard_error

CLUSTERS = st.lists(st.lists(st.floats(-1, 1), min_size=1, max_size=8), min_size=2, max_size=8)


@pytest.mark.parametrize("freedom", [1, 1.17, 2, 4.5, 29, 1000, 100_000])
def test_students_distribution_is_scipys(freedom):
    for risk in (0.5, 0.05, 0.01, 1e-5):
        assert critical_t(risk, freedom) == pytest.approx(stats.t.isf(risk / 2, freedom), rel=1e-6)


@pytest.mark.parametrize("sizes", [[1] * 12, [5] * 8, [1, 2, 3, 9, 30]])
def test_the_standard_error_is_statsmodels(sizes):
    dice = np.random.default_rng(0)
    clusters = [dice.normal(dice.normal(), 0.5, size).tolist() for size in sizes]
    # For a mean, CR2 is HC2 on the clusters' means, weighted by their sizes.
    means = WLS([np.mean(own) for own in clusters], np.ones(len(sizes)), weights=sizes).fit(cov_type="HC2")
    assert standard_error(clusters) == pytest.approx(means.bse[0])
    if len(set(sizes)) == 1:  # where it is also the usual cluster-robust error
        groups = np.repeat(range(len(sizes)), sizes)
        tasks = WLS(np.concatenate(clusters), np.ones(sum(sizes))).fit(cov_type="cluster", cov_kwds={"groups": groups})
        assert standard_error(clusters) == pytest.approx(tasks.bse[0])


def test_the_interval_for_many_sources_is_nearly_statsmodels():
    dice = np.random.default_rng(0)
    values = dice.normal(0.1, 0.2, (1000, 1)) + dice.normal(0, 0.2, (1000, 4))
    groups = {"groups": np.repeat(range(1000), 4)}
    expected = WLS(values.ravel(), np.ones(values.size)).fit(cov_type="cluster", cov_kwds=groups, use_t=True)
    assert estimate(values.tolist(), 1).interval() == pytest.approx(expected.conf_int()[0], abs=5e-4)


@given(st.lists(st.integers(1, 50), min_size=2, max_size=12))
def test_the_degrees_of_freedom_are_those_of_the_full_matrix(sizes):
    shares = np.array(sizes) / sum(sizes)
    residuals = np.eye(len(sizes)) - shares
    form = residuals.T @ np.diag(shares**2 / (1 - shares)) @ residuals
    inflation, freedom = design(tuple(sizes))
    assert inflation == pytest.approx(shares @ shares / form.trace())
    assert freedom == pytest.approx(form.trace() ** 2 / (form @ form).trace(), abs=0.006)


def test_many_independent_tasks_get_nearly_the_paired_t_interval():
    values = np.random.default_rng(0).normal(0.1, 0.2, 2000)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert estimate([[value] for value in values], 0.8).interval() == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("sizes", [[1] * 10, [1] * 100, [10] * 10])
def test_no_disagreement_leaves_about_the_room_of_the_exact_bound_on_sources(sizes):
    low, high = estimate([[0] * size for size in sizes], 1).interval()
    assert -low == high == pytest.approx(1 - 0.05 ** (1 / len(sizes)), rel=0.1)


def test_one_cluster_gives_no_interval():
    assert estimate([[1, 0, 1] * 50], 1).interval() is None


def test_copies_of_a_task_add_no_certainty():
    values = [1, 1, 0, 0, 1, -1, 0, 1, 0, 0]
    once, copied = (estimate([[value] * copies for value in values], 1).interval() for copies in (1, 20))
    assert copied == pytest.approx(once)


@given(CLUSTERS, st.sampled_from([1, 3]))
def test_an_interval_holds_its_mean_has_width_and_mirrors_when_the_arms_swap(clusters, long_tail):
    found = estimate(clusters, 1, long_tail)
    low, high = found.interval()
    assert low <= found.mean <= high and high - low > 0.01
    mirrored = estimate([[-value for value in cluster] for cluster in clusters], 1, long_tail).interval()
    assert mirrored == pytest.approx((-high, -low))
