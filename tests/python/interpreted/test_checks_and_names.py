"""Which results a profiled kernel admits, and what tells its tables apart."""

import functools
import importlib.util
import shutil

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import wavetune
from wavetune._triton.checker import mismatch
from wavetune._triton.code import source_of
from wavetune._triton.tensors import shaped_by, tensors_of, without_data

pytestmark = pytest.mark.filterwarnings("ignore::wavetune.TuningWarning")

FAMILY = wavetune.Family.custom({"size": (256, 512, 16)}, "cdiv(size, BLOCK)", "1")


def grid(meta):
    return (triton.cdiv(meta["size"], meta["BLOCK"]),)


@triton.jit
def reduce_blocks(x, out, extra, size, BLOCK: tl.constexpr, WAY: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, at < size, 0.0)
    tl.store(out + tl.program_id(0), tl.max(values) if WAY == 0 else WAY * tl.sum(values))


def dropped(ways, **options):
    def inputs(size):
        return {"x": torch.rand(size), "out": torch.empty(size), "extra": None, "grid": grid}

    configs = [triton.Config({"BLOCK": block, "WAY": way}) for block, way in ways]
    options |= {"do_bench": lambda call, quantiles: 0.01, "budget_s": 2}
    kernel = wavetune.autotune(configs, family=FAMILY, inputs=inputs, **options)
    return [entry.config["BLOCK"] for entry in kernel(reduce_blocks).tune().dropped]


def test_partial_sums_and_maxima_may_follow_the_tile_but_must_agree():
    assert dropped([(64, 1), (128, 1), (256, 2)], restore_value=["extra"]) == [256]
    assert dropped([(64, 0), (128, 0), (256, 1)], reset_to_zero=["extra"]) == [256]


def test_the_tolerance_can_be_set():
    ways = [(128, 1.0), (128, 1.00001), (128, 1.005)]
    assert (dropped(ways), dropped(ways, rtol=1e-3, atol=0)) == ([], [128])
    with pytest.raises(wavetune.InputError, match="rtol must be a number"):
        dropped(ways, rtol=-1)


def test_quantised_bytes_may_be_one_step_off_but_flags_and_indices_may_not():
    def differ(got, wanted, dtype):
        return bool(mismatch("q", torch.tensor(got).to(dtype), torch.tensor(wanted).to(dtype)))

    assert not differ([100, -3], [101, -4], torch.int8)
    assert differ([100, -3], [102, -3], torch.int8)
    assert differ([0, 1], [1, 1], torch.uint8)
    assert differ([2**30], [2**30 + 1], torch.int32)
    wrapper = triton.reinterpret(torch.zeros(2, dtype=torch.int8), tl.float8e5)
    assert dict(tensors_of({"q": wrapper}))["q"].dtype == torch.float8_e5m2


def test_a_descriptor_keeps_its_layout_without_its_data_and_a_hook_only_shapes_a_copy():
    data = torch.ones(64, 32)
    described = TensorDescriptor.from_tensor(data, [8, 8])
    (hollow,) = without_data((described,))
    assert (hollow.base.device.type, hollow.block_shape) == ("meta", [8, 8])

    def hook(arguments):
        arguments["d"].block_shape = [16, 32]
        arguments["out"].zero_()

    shaped = shaped_by(hook, {"d": described, "out": data})["d"]
    assert (shaped.block_shape, described.block_shape) == ([16, 32], [8, 8])
    assert shaped.base is data
    assert data.eq(1).all()


def test_the_values_that_a_function_holds_tell_it_apart():
    def scaled(factor, x):
        return factor * x

    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        def __call__(self, x):
            return self.factor * x

    for make in [
        lambda n: functools.partial(scaled, n),
        lambda n: functools.partial(scaled, x={"n": n}),
        lambda n: lambda x: n * x,
        lambda n: lambda x, factor=n: factor * x,
        Scaler,
        lambda n: Scaler(n).__call__,
    ]:
        assert source_of(make(2)) == source_of(make(2)) != source_of(make(3))


MODULE = '''
import triton
import triton.language as tl

STEP = tl.constexpr({step})
{above}
@triton.jit
def helper(x):
    return x {operator} STEP

@triton.jit
def kernel(x):
    """{text}"""
    tl.store(x, {space}helper(1))  # {text}

def hook(x):
    """{text}"""
    return x {operator} {step}  # {text}
'''


def test_only_code_tells_kernels_and_hooks_apart(tmp_path):
    def texts(**changes):
        parts = {"step": 1, "above": "", "operator": "+", "text": "a", "space": ""} | changes
        (path := tmp_path / f"m{len(list(tmp_path.iterdir()))}.py").write_text(
            MODULE.format(**parts)
        )
        spec = importlib.util.spec_from_file_location("module", path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return {source_of(module.kernel), source_of(module.hook)}

    assert texts() == texts(above="\n# More.\n", text="b", space="  ")
    assert not texts() & (texts(step=2) | texts(operator="-"))


def test_the_first_releases_table_and_journal_are_found(root, cache, monkeypatch):
    released = root / "tests/released"
    monkeypatch.syspath_prepend(released)
    monkeypatch.setattr(triton, "__version__", "3.6.0")
    shutil.copytree(released / "triton_cache", cache)
    from decorated import decorate

    assert decorate().tune().new_shapes == 0
    shutil.rmtree(cache / "triton")
    assert decorate().tune().reused_shapes == 2
