import csv
import gzip
import json
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import time

import pytest

import wavetune
from wavetune import Family, InputError


@pytest.fixture(scope="module")
def data(root):
    return root / "data/h100"


@pytest.fixture(scope="module")
def gemm(data):
    return wavetune.fit(data / "gemm.scatter.csv.gz", "gemm", "h100")


def test_importing_needs_nothing_else():
    code = (
        "import sys; sys.modules.update(torch=None, triton=None, ray=None, numpy=None)\n"
        "import wavetune\n"
        "try: wavetune.autotune([], family='gemm', inputs=print)\n"
        "except wavetune.Error as error: print(error)"
    )
    output = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert "needs PyTorch and Triton" in output.stdout


def test_fit_save_load_and_evaluate(gemm, data, tmp_path):
    gemm.save(tmp_path / "gemm.json")
    for copy in (wavetune.Selector.load(tmp_path / "gemm.json"), pickle.loads(pickle.dumps(gemm))):
        assert copy.to_json() == gemm.to_json()
    score = wavetune.evaluate(gemm, data / "gemm.llm.csv.gz")
    assert 1 <= score.geomean <= 1.01
    assert score.shapes > 100
    assert gemm.held_out_score.geomean < 1.03
    assert (gemm.device.name, gemm.device.sms, gemm.family.kind) == ("h100", 132, "gemm")


def test_a_name_that_is_not_utf_8_gets_the_usual_errors(gemm, tmp_path):
    path = os.fsencode(tmp_path) + b"/missing/\xff.json"
    for use in gemm.save, wavetune.Selector.load:
        with pytest.raises(wavetune.Error, match="missing"):
            use(path)


def test_a_picked_config_can_be_sent_and_saved_but_not_changed(gemm):
    config = gemm.select(300, 4096, 4096)
    assert pickle.loads(pickle.dumps(config)) == json.loads(json.dumps(config)) == dict(config)
    for change in (config.clear, lambda: config.update(block_m=1), lambda: config.pop("block_m")):
        with pytest.raises(TypeError, match="cannot be changed"):
            change()


def test_the_budget_holds_when_each_measurement_is_slow():
    calls = []

    def measure(shape, config):
        calls.append(time.sleep(0.1))
        return shape["rows"] / config["tile"] + 5

    family = Family.custom({"rows": (1, 1000)}, blocks="cdiv(rows, tile)", loops="1")
    wavetune.tune(measure, family, [{"tile": i} for i in range(1, 61)], "h100", budget_s=2)
    assert 2 <= len(calls) <= 20


@pytest.mark.parametrize("name", ["wave", "bilinear", "custom"])
def test_picks_are_those_of_the_command(root, name):
    selector = wavetune.Selector.load(root / f"tests/fixtures/format1.{name}.json")
    with (root / f"tests/fixtures/format1.{name}.picks.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert rows
    for row in rows:
        shape = {d.name: int(row[d.name]) for d in selector.family.dimensions if d.name in row}
        if "group_rows" in row:
            shape["group_rows"] = [int(count) for count in row["group_rows"].split()]
        pick = selector.pick(**shape)
        assert {key: str(value) for key, value in pick.config.items()}.items() <= row.items()
        assert pick.predicted_us == pytest.approx(float(row["predicted_us"]), rel=1e-3)


def test_select_takes_names_in_any_order_and_its_result_cannot_be_changed(gemm):
    config = gemm.select(300, 4096, 1024)
    assert config is gemm.select(300, k=1024, n=4096)
    assert config in gemm.configs
    assert gemm.pick(300, 4096, 1024).in_range
    assert not gemm.pick(10**6, 4096, 1024).in_range
    with pytest.raises(TypeError):
        config["block_m"] = 1


def test_a_grouped_gemm_takes_each_experts_rows_or_their_total(data):
    selector = wavetune.fit([data / "grouped_gemm.scatter.csv.gz"], "grouped_gemm", "h100")
    assert selector.select([2] * 64, 2048, 1024)["block_m"] == 16
    assert selector.select([128] + [0] * 63, 2048, 1024)["block_m"] > 16
    assert selector.select(experts=64, rows=128, n=2048, k=1024)["block_m"] == 16


@pytest.mark.parametrize(
    ("shape", "named", "message"),
    [
        ((1, 2), {}, r"\(m, n, k\), not 2 values"),
        ((1, 2), {"depth": 3}, "k is missing"),
        ((1, 2, 3), {"m": 3}, "each once"),
        ((-1, 2, 3), {}, "m must be at least 0"),
        ((1, 2.5, 3), {}, "n must be an integer of 64 bits, not 2.5"),
        ((1, 2, 2**70), {}, "k must be an integer of 64 bits"),
    ],
)
def test_a_bad_shape_is_named(gemm, shape, named, message):
    with pytest.raises(InputError, match=message):
        gemm.select(*shape, **named)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wavetune.Selector.load("missing.json"), "missing.json"),
        (lambda: wavetune.Selector.from_json("{"), "JSON"),
        (lambda: wavetune.fit("missing.csv", "gemm", "h100"), "missing.csv"),
        (lambda: wavetune.fit("x.csv", "gemm", "h99"), "unknown device"),
        (lambda: wavetune.fit("x.csv", "gemm", wavetune.Device("mine", 0)), "sms must be"),
        (lambda: wavetune.fit("x.csv", "gemm", "h100", budget_s=1), "unknown option 'budget_s'"),
        (lambda: wavetune.fit("x.csv", "gemm", "h100", model="tree"), "unknown model"),
        (lambda: wavetune.fit("x.csv", "gemm", "h100", shapes=[{"m": 1}]), "integer for n"),
        (lambda: wavetune.tune_simulated("gemm", "a100", budget_s="1m"), "budget_s cannot be"),
        (lambda: Family.gemm(rows=(1, 2)), "no dimension 'rows'"),
        (lambda: Family.gemm(m=(9, 2)), "range 9..2 of m"),
        (lambda: Family.gemm(m="big"), "range of m must be"),
        (lambda: Family.custom({"x": (1, 9)}, "x +", "1"), "x \\+"),
    ],
)
def test_bad_input_is_a_value_error_that_names_the_cause(call, message):
    with pytest.raises(ValueError, match=message) as caught:
        call()
    assert isinstance(caught.value, wavetune.Error)


FAMILY = Family.custom({"rows": (1, 100_000)}, "cdiv(rows, tile)", "1")
CONFIGS = [{"tile": tile, "style": "plain"} for tile in (1, 8, 64, 512)]


def steps_us(shape, config):
    return 2 + math.ceil(math.ceil(shape["rows"] / config["tile"]) / 10) * (
        3 + config["tile"] ** 0.8
    )


def tune(measure=steps_us, **options):
    return wavetune.tune(
        measure, FAMILY, CONFIGS, wavetune.Device("mine", 10), **{"budget_s": 1} | options
    )


def test_any_callable_can_be_tuned(tmp_path, cache):
    stages = set()
    result = tune(recording=tmp_path / "all.csv.gz", progress=lambda stage, *_: stages.add(stage))
    for rows in (1, 70, 600, 50_000):
        best = min(steps_us({"rows": rows}, config) for config in CONFIGS)
        assert steps_us({"rows": rows}, result.selector.select(rows)) <= 1.02 * best
    assert "measuring" in stages
    assert gzip.decompress((tmp_path / "all.csv.gz").read_bytes()).startswith(b"rows,tile,style")
    assert not cache.exists()


def test_a_version_lets_a_second_run_build_on_the_first():
    first = tune(version="1")
    assert tune(version="1").reused_shapes == first.new_shapes > 0
    assert tune(version="2").reused_shapes == 0


def test_shapes_that_do_not_fit_are_not_asked_for_and_failures_are_not_picked():
    def measure(shape, config):
        assert shape["rows"] <= 5000
        return None if config["tile"] == 1 else steps_us(shape, config)

    result = tune(measure, fits=lambda shape: shape["rows"] <= 5000, pins={"style": "plain"})
    assert result.selector.select(1)["tile"] == 8


def test_the_measuring_functions_faults_reach_the_caller():
    with pytest.raises(ZeroDivisionError):
        tune(lambda shape, config: 1 / 0)
    with pytest.raises(InputError, match=r"measure returned 'fast' for rows=\d+"):
        tune(lambda shape, config: "fast")


def test_a_simulated_run_follows_its_workload_and_can_be_interrupted():
    shape = {"experts": 8, "rows": 100, "n": 512, "k": 512}
    result = wavetune.tune_simulated("grouped_gemm", "mi308x", budget_s=3, shapes=[shape])
    assert result.selector.device.warp_threads == 64
    assert result.selector.pick(**shape).in_range

    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    start_s = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        wavetune.tune_simulated("gemm", "h100", budget_s=600)
    assert time.monotonic() - start_s < 60


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"progress": 5}, "progress cannot be 5"),
        ({"shapes": 5}, "shapes cannot be 5"),
        ({"shapes": [{"group_rows": [1], "n": 2**70, "k": 64}]}, "shapes cannot be"),
        (
            {"shapes": [{"group_rows": 3, "n": 64, "k": 64}]},
            "group_rows must be a list of integers",
        ),
        ({"shapes": [{"group_rows": [1], "n": 64, "k": 64, "weight": "x"}]}, "number for weight"),
    ],
)
def test_an_option_of_the_wrong_type_is_named(options, message):
    with pytest.raises(InputError, match=message):
        wavetune.tune_simulated("grouped_gemm", "a100", **options)


def test_a_field_of_the_wrong_type_is_named():
    with pytest.raises(InputError, match="loops cannot be 1"):
        Family.custom({"rows": (1, 9)}, blocks="rows", loops=1)
