import pytest
import torch
import triton
from toy_kernel import CONFIGS, decorate, launch, stand_in, toy

import wavetune


@pytest.fixture(autouse=True)
def gpu(use_gpu):
    return use_gpu("sm_90", stand_in)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"names": {"m": "rows"}}, r"names\['m'\] names 'rows', but the arguments of toy are a, c"),
        ({"names": {"m": lambda rows: rows}}, r"names\['m'\] names 'rows'"),
        ({"names": {"m": 1.5}}, r"names\['m'\] must be"),
        ({"names": {"q_len": "M"}}, "names has 'q_len'"),
        ({"names": {"block_m": "BM"}}, r"names\['block_m'\] is 'BM'"),
        ({"family": "attention"}, "which argument of toy is batch"),
        ({"family": "conv"}, "unknown family"),
        ({"family": "custom"}, "Family.custom"),
        ({"key": ["M", "L"]}, "key names 'L'"),
        ({"restore_value": ["b"]}, "restore_value names 'b'"),
        ({"reference": lambda b: {}}, "reference names 'b'"),
        ({"inputs": None}, "inputs must be a function"),
        ({"budget": 5}, "unknown option 'budget'"),
        ({"configs": [{"BLOCK_M": 16}]}, "must hold triton.Config"),
        ({"wrap": lambda kernel: toy}, "above @triton.jit"),
    ],
)
def test_a_wrong_description_fails_at_once(changes, message):
    with pytest.raises(wavetune.InputError, match=message):
        decorate(**changes)


def test_tiles_under_other_names_must_be_named():
    @triton.jit
    def kernel(M, N, K, BM: triton.language.constexpr):
        pass

    configs = [triton.Config({"BM": m}) for m in (16, 32)]
    with pytest.raises(wavetune.InputError, match="which parameter is the tile block_m"):
        wavetune.autotune(configs, family="gemm", inputs=print)(kernel)


CALLERS = torch.randn(5, 64)


def arguments(m, n, k, **changes):
    made = {"a": torch.randn(m, k), "c": torch.empty(m, n), "stride_m": k, "stride_k": 1}
    return {k: v for k, v in (made | {"grid": (1,)} | changes).items() if v is not None}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"names": {"m": "a"}}, "m comes from the argument a, which gives a Tensor"),
        ({"names": {"m": lambda a: a.shape[2]}}, "m cannot be read from the function of a"),
        ({"names": {"n": "K", "k": "N"}}, "n comes from the argument K, which gave 128"),
        ({"inputs": lambda m, n, k: 1 / 0}, r"inputs\(m=5 n=128 k=64\) failed: ZeroDivisionError"),
        ({"inputs": lambda m, n, depth: None}, "no value for the parameter 'depth' of inputs"),
        ({"inputs": lambda m, n, k: None}, "must launch toy, or return"),
        ({"inputs": lambda m, n, k: arguments(m, n, k, grid=None)}, "needs the key 'grid'"),
        ({"inputs": lambda m, n, k: arguments(m, n, k, c=None)}, "argument c of toy is missing"),
        ({"inputs": lambda m, n, k: arguments(m, n, k, d=1)}, "inputs names 'd'"),
        ({"inputs": lambda m, n, k: arguments(m, n, k, M=m + 1)}, "argument M, which gave 6"),
        ({"inputs": lambda m, n, k: arguments(m, n, k, FACTOR=2)}, "FACTOR of toy is 1 in this"),
        ({"inputs": lambda m, n, k: arguments(m, n, k, a=CALLERS)}, "a is a tensor of the caller"),
        (
            {"inputs": lambda m, n, k: arguments(m, n, k, c=torch.empty(m, n).half())},
            "argument c of toy is a torch.float32 tensor in this call, but a torch.float16",
        ),
        (
            {"inputs": lambda m, n, k: arguments(m, n, k, c=torch.empty(m, n, device="meta"))},
            "argument c is on meta",
        ),
        ({"reference": lambda a: {"c": a[0]}}, "reference gave c the shape"),
        ({"memory_limit_bytes": 10}, "fits memory_limit_bytes"),
    ],
)
def test_a_wrong_mapping_or_maker_is_named_and_nothing_runs_on_the_callers_data(
    changes, message, gpu, cache
):
    kernel = decorate(**changes)
    for _ in range(2):
        with pytest.raises(wavetune.InputError, match=message):
            launch(kernel, CALLERS, 128)
    assert gpu.launches == []
    assert not list(cache.glob("triton/*"))


def test_calls_that_are_not_whole():
    kernel = decorate()
    with pytest.raises(wavetune.InputError, match="argument stride_k of toy is missing"):
        kernel[(1,)](CALLERS, CALLERS, 5, 64, 64, 64)
    with pytest.raises(wavetune.InputError, match="BLOCK_M is in the configs"):
        launch(kernel, CALLERS, 64, BLOCK_M=16)
    with pytest.raises(wavetune.InputError, match="'dtpye' is not an option"):
        kernel.tune(dtpye=torch.float16)


def test_when_no_config_works_the_cause_is_given():
    broken = [triton.Config(c.kwargs | {"BLOCK_N": 2}) for c in CONFIGS]
    with pytest.raises(wavetune.Error, match=r"none of the 3 configs works.*too narrow"):
        decorate(broken).tune()
