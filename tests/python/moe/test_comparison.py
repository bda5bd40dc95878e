"""The core's comparison of configs, on timings that a formula gives."""

import math
import random
from types import SimpleNamespace

import pytest

from wavetune import Device, Error, Family, _core
from wavetune._measure.candidates import Candidates, Provenance
from wavetune._measure.supervisor import supervised
from wavetune._options import Options

MOST = 4096


class Curves(Candidates):
    device = Device("none", sms=1)
    provenance = Provenance("curves")

    def __init__(self, curves, noise):
        self.curves, self.noise = curves, noise
        self.random = random.Random(0)
        self.now_s = 0
        self.timed = set()

    def measure(self, shape, configs, repeats):
        (tokens,) = shape
        self.timed.add(tokens)
        self.now_s += 1e-3 * len(configs)
        # A routing moves all configs alike.
        level = self.random.uniform(0.8, 1.2)
        return [self.curves[c](tokens) * level * self.random.gauss(1, self.noise) for c in configs]


def compare(*curves, baselines=([(1, 0)],), noise=0.005, held_out=(), end_s=100):
    fake = Curves(curves, noise)
    theirs = {config for baseline in baselines for _, config in baseline}
    ours = [config for config in range(len(curves)) if config not in theirs]
    family = Family.custom({"tokens": (1, MOST)}, "tokens", "1")
    configs = [{"curve": index} for index in range(len(curves))]
    with supervised(lambda: fake, family, configs, Options(), lambda: fake.now_s) as supervisor:
        schedule, keys, speedups, unmeasured = _core.compare_configs(
            supervisor, list(map(dict, baselines)), lambda tokens: ours, MOST, held_out, end_s
        )
    return SimpleNamespace(
        schedule=list(schedule.items()),
        keys=list(keys.items()),
        speedups=speedups.values(),
        unmeasured=unmeasured,
        timed=fake.timed,
        end_s=fake.now_s,
    )


def flat(time_us):
    return lambda tokens: time_us


def only_in(first, last):
    return lambda tokens: 50 if first <= tokens <= last else 90


def test_a_change_is_placed_where_the_curves_cross():
    result = compare(flat(900), lambda t: 100 + t / 5, lambda t: 230 + t / 10)
    (_, low), (crossing, high) = result.schedule
    assert (low, high) == (1, 2)
    assert crossing == pytest.approx(1300, rel=0.05)
    assert len(result.keys) == 2


@pytest.mark.parametrize("edges", [(1, 2, 3, 4, 900), (1, 40, 60, 2000, 2600), (1, 3000)])
def test_the_nearest_key_gives_the_schedule_at_every_size(edges):
    spans = zip(edges, [*edges[1:], math.inf], strict=True)
    result = compare(flat(100), *(only_in(first, end - 1) for first, end in spans))
    assert [first for first, _ in result.schedule] == pytest.approx(edges, rel=0.04)
    assert len(result.keys) < 2 * len(edges)
    for tokens in range(1, 2 * MOST):
        nearest = min(result.keys, key=lambda key: abs(key[0] - tokens))
        assert nearest[1] == max(entry for entry in result.schedule if entry[0] <= tokens)[1]


@pytest.mark.parametrize(("gain", "noise"), [(1, 0.03), (0.997, 0.001)])
def test_the_current_config_stays_within_noise(gain, noise):
    current = [(1, 0), (100, 1)]
    result = compare(flat(100), flat(100), flat(100 * gain), baselines=[current], noise=noise)
    kept = [speedup == 1 for speedup in result.speedups]
    assert sum(kept) >= (0.95 if noise > 0.01 else 1) * len(kept) > 30


def test_a_small_sure_gain_is_taken_with_one_key_among_equals():
    result = compare(flat(100), flat(98), flat(98), flat(98), noise=0.003)
    assert len(result.schedule) == 1
    assert result.schedule[0][1] > 0
    assert all(1.01 < speedup < 1.03 for speedup in result.speedups)


def test_the_current_config_keeps_its_own_edges_and_what_lies_beyond_the_range():
    current = [(1, 0), (77, 1), (1001, 0), (9000, 1)]
    result = compare(flat(100), only_in(77, 1000), flat(70), baselines=[current])
    assert result.schedule == [(1, 2), (77, 1), (1001, 2), (9000, 1)]


def test_another_baseline_wins_where_it_is_best():
    assert compare(flat(100), flat(60), flat(80), baselines=[[(1, 0)], [(1, 1)]]).schedule == [
        (1, 1)
    ]


def test_a_config_that_is_wrong_on_one_size_is_used_on_none():
    assert compare(flat(100), lambda t: math.inf if t == MOST else 10, flat(80)).schedule == [
        (1, 2)
    ]


def test_a_broken_current_config_is_replaced_and_nothing_working_is_an_error():
    assert compare(flat(math.inf), flat(500)).schedule == [(1, 1)]
    with pytest.raises(Error, match="no config of the engine's kernel works"):
        compare(flat(math.inf), flat(math.inf))


def test_held_out_sizes_are_never_timed():
    held_out = [1, 7, 32, 33, *range(95, 106), MOST]
    baselines = [[(1, 0), (33, 1)]]
    curves = flat(99), flat(99), only_in(1, 99), only_in(100, MOST)
    result = compare(*curves, baselines=baselines, held_out=held_out)
    assert result.timed.isdisjoint(held_out)
    assert result.schedule == [(1, 2), (pytest.approx(100, abs=6), 3)]


def test_the_current_config_stays_where_time_does_not_reach():
    result = compare(flat(100), flat(50), end_s=0.05)
    assert result.end_s < 0.07
    assert MOST in result.unmeasured
    assert [config for _, config in result.schedule] == [1, 0]
    assert max(result.timed) < result.schedule[1][0] <= result.unmeasured[0]
