"""Given columns, priors, and callables whose configs have no tiles."""

import pickle

import pytest

import wavetune

LIBRARIES = [{"library": "small"}, {"library": "large"}]


def library_us(shape, config):
    """The large one is the faster from about 100 rows up, unless k is not aligned."""
    work = shape["m"] * shape["n"] * shape["k"] / 1e8
    if config["library"] == "small":
        return 3 + work
    return (3 + shape["n"] * shape["k"] / 1e6 + work / 10) * (1 if shape["k"] % 16 == 0 else 30)


def picks(selector):
    shapes = (2, 4096, 4096), (4000, 4096, 4096), (4000, 4096, 4099)
    return [selector.select(*shape)["library"] for shape in shapes]


def test_tuning_chooses_among_libraries_and_finds_their_cliffs(tmp_path):
    family = wavetune.Family.gemm(k=(512, 8192, 1))
    first = wavetune.tune(library_us, family, LIBRARIES, "h100", budget_s=2)
    assert picks(first.selector) == ["small", "large", "small"]
    assert any("the alignment of k" in text for text in first.warnings)

    first.selector.save(tmp_path / "first.json")
    for prior in first.selector, tmp_path / "first.json":
        rows = tmp_path / "rows.csv"
        rows.write_text("m,n,k,library,latency_us\n2,512,512,small,3.1\n2,512,512,large,3.3\n")
        assert picks(wavetune.fit(rows, "gemm", "a100", prior=prior)) == picks(first.selector)
    with pytest.raises(wavetune.InputError, match="prior cannot be 3"):
        wavetune.fit(rows, "gemm", "a100", prior=3)


def test_given_columns(tmp_path):
    rows = [
        f"{m},512,512,{layout},{library},{m * (1 if (layout == 'nt') == (library == 'a') else 2)}"
        for m in range(1, 200, 9)
        for layout in ("nt", "nn")
        for library in "ab"
    ]
    path = tmp_path / "rows.csv"
    path.write_text("\n".join(["m,n,k,layout,library,latency_us", *rows]))
    table = pickle.loads(pickle.dumps(wavetune.fit(path, "gemm", "h100", given="layout")))
    assert table.given(layout="nt").select(50, 512, 512) == {"library": "a"}
    assert table.given(layout="nn").select(50, 512, 512) == {"library": "b"}
    assert wavetune.evaluate(table, path)[:4] == (1, 1, 1, len(rows) // 2)
    with pytest.raises(wavetune.InputError, match="a value for each of: layout"):
        table.select(50, 512, 512)
