import pytest

import wavetune
from wavetune._integrations.report import Report


def mixed_report():
    report = Report("Host 1.0")
    for layer in range(2):
        assert report.add("linear", f"layers.{layer}.qkv_proj")
        assert not report.add("attention", f"layers.{layer}.attn", "its head size is 80")
    report.add("linear", "lm_head", "it is quantized")
    return report


def test_one_block_groups_the_layers_by_op_and_reason():
    blocks = []
    mixed_report().publish(blocks.append)
    assert blocks == [
        "WaveTune in Host 1.0:\n"
        "  attention: left 2 layers (attn): its head size is 80\n"
        "  linear: took over 2 layers (qkv_proj)\n"
        "  linear: left 1 layer (lm_head): it is quantized"
    ]


def test_strict_mode_refuses_only_a_report_that_left_a_layer(monkeypatch):
    monkeypatch.setenv("WAVETUNE_STRICT", "1")
    blocks = []
    with pytest.raises(wavetune.Error, match="its head size is 80"):
        mixed_report().publish(blocks.append)
    assert not blocks
    mixed_report().publish(blocks.append, strict=False)
    whole = Report("Host 1.0")
    whole.add("linear", "qkv_proj")
    whole.publish(blocks.append)
    assert len(blocks) == 2
