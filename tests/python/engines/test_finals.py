"""The core's finals, on timings that a formula gives."""

import math
import random
from types import SimpleNamespace

import pytest

from wavetune import Error, _core

MOST = 4096


class Referee:
    def __init__(self, curves, noise):
        self.curves, self.noise = curves, noise
        self.random = random.Random(0)
        self.now_s = 0
        self.raced = set()

    def compile(self, entries, until_s):
        pass

    def race(self, tokens, settings):
        self.raced.add(tokens)
        self.now_s += 1e-3 * len(settings)
        # A routing moves all settings alike.
        level = self.random.uniform(0.8, 1.2)
        return [self.curves[s](tokens) * level * self.random.gauss(1, self.noise) for s in settings]

    def clock_s(self):
        return self.now_s


def finals(*curves, rivals=([(1, 0)],), noise=0.005, held_out=(), end_s=100):
    referee = Referee(curves, noise)
    theirs = {setting for rival in rivals for _, setting in rival}
    ours = [setting for setting in range(len(curves)) if setting not in theirs]
    parts = _core.run_finals(referee, rivals, lambda tokens: ours, MOST, held_out, end_s)
    return SimpleNamespace(
        **dict(zip(("steps", "keys", "verdicts", "unmeasured"), parts, strict=True)),
        raced=referee.raced,
        end_s=referee.now_s,
    )


def flat(time_us):
    return lambda tokens: time_us


def only_in(first, last):
    return lambda tokens: 50 if first <= tokens <= last else 90


def test_a_change_is_placed_where_the_curves_cross():
    result = finals(flat(900), lambda t: 100 + t / 5, lambda t: 230 + t / 10)
    (_, low), (crossing, high) = result.steps
    assert (low, high) == (1, 2)
    assert crossing == pytest.approx(1300, rel=0.05)
    assert len(result.keys) == 2


@pytest.mark.parametrize("edges", [(1, 2, 3, 4, 900), (1, 40, 60, 2000, 2600), (1, 3000)])
def test_the_nearest_key_gives_the_step_at_every_size(edges):
    spans = zip(edges, [*edges[1:], math.inf], strict=True)
    result = finals(flat(100), *(only_in(first, end - 1) for first, end in spans))
    assert [first for first, _ in result.steps] == pytest.approx(edges, rel=0.04)
    assert len(result.keys) < 2 * len(edges)
    for tokens in range(1, 2 * MOST):
        nearest = min(result.keys, key=lambda key: abs(key[0] - tokens))
        assert nearest[1] == max(step for step in result.steps if step[0] <= tokens)[1]


@pytest.mark.parametrize(("gain", "noise"), [(1, 0.03), (0.997, 0.001)])
def test_the_incumbent_stays_within_noise(gain, noise):
    incumbent = [(1, 0), (100, 1)]
    result = finals(flat(100), flat(100), flat(100 * gain), rivals=[incumbent], noise=noise)
    kept = [chosen_us == incumbent_us for _, chosen_us, incumbent_us in result.verdicts]
    assert sum(kept) >= (0.95 if noise > 0.01 else 1) * len(kept) > 30


def test_a_small_sure_gain_is_taken_with_one_key_among_equals():
    result = finals(flat(100), flat(98), flat(98), flat(98), noise=0.003)
    assert len(result.steps) == 1
    assert result.steps[0][1] > 0
    assert all(1.01 < theirs / ours < 1.03 for _, ours, theirs in result.verdicts)


def test_the_incumbent_keeps_its_own_edges_and_what_lies_beyond_the_range():
    incumbent = [(1, 0), (77, 1), (1001, 0), (9000, 1)]
    result = finals(flat(100), only_in(77, 1000), flat(70), rivals=[incumbent])
    assert result.steps == [(1, 2), (77, 1), (1001, 2), (9000, 1)]


def test_another_rival_wins_where_it_is_best():
    assert finals(flat(100), flat(60), flat(80), rivals=[[(1, 0)], [(1, 1)]]).steps == [(1, 1)]


def test_a_setting_that_is_wrong_on_one_size_is_used_on_none():
    assert finals(flat(100), lambda t: math.inf if t == MOST else 10, flat(80)).steps == [(1, 2)]


def test_a_broken_incumbent_is_replaced_and_nothing_working_is_an_error():
    assert finals(flat(math.inf), flat(500)).steps == [(1, 1)]
    with pytest.raises(Error, match="no config of the engine's kernel works"):
        finals(flat(math.inf), flat(math.inf))


def test_held_out_sizes_are_never_raced():
    held_out = [1, 7, 32, 33, *range(95, 106), MOST]
    rivals = [[(1, 0), (33, 1)]]
    curves = flat(99), flat(99), only_in(1, 99), only_in(100, MOST)
    result = finals(*curves, rivals=rivals, held_out=held_out)
    assert result.raced.isdisjoint(held_out)
    assert result.steps == [(1, 2), (pytest.approx(100, abs=6), 3)]


def test_the_incumbent_stays_where_time_does_not_reach():
    result = finals(flat(100), flat(50), end_s=0.05)
    assert result.end_s < 0.07
    assert MOST in result.unmeasured
    assert [setting for _, setting in result.steps] == [1, 0]
    assert max(result.raced) < result.steps[1][0] <= result.unmeasured[0]
