"""The command, and what it does to a folder."""

import itertools
import json
import os
import shutil

import pytest

from tests.export.rigs import generate
from tests.support import ROOT, python, warpsmith
from warpsmith.export import folder, selection, targets
from warpsmith.operators import menu
from warpsmith.runtime import manifest
from warpsmith.runtime.simulator import Simulator
from warpsmith.tuning.shapes import Matmul
from warpsmith.tuning.workload import name_of

ONE = "-a", "90", "--operation", "gemm", "--dtype", "bf16", "--match", "row.tile64x96"
OTHER = "-a", "90", "--operation", "gemm", "--dtype", "f16", "--match", "row.tile64x96"
SUMS = "def f(accum):\n D = accum\n s = sum(D)\n return D, s"


def contents(path):
    return {str(x.relative_to(path)): x.read_bytes() for x in path.rglob("*") if x.is_file()}


def listing(path):
    return json.loads((path / "warpsmith.json").read_text())


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("80", "compute_80,code=sm_80 compute_80,code=compute_80"),
        ("100f-real;90-real", "compute_90a,code=sm_90a compute_100f,code=sm_100f"),
        ("90a-real; sm_90-virtual;", "compute_90a,code=sm_90a compute_90a,code=compute_90a"),
        ("120a-real,103-virtual", "compute_103,code=compute_103 compute_120a,code=sm_120a"),
    ],
)
def test_architectures_are_spelled_as_in_cmake(text, flags):
    assert [flag for x in targets.parse(text) for flag in x.flags] == [f"-gencode=arch={x}" for x in flags.split()]


def test_each_architecture_knows_its_cards():
    assert [target.test for target in targets.parse("80;86-real;90;100f;120a")] == [
        "card.cc >= 80",
        "(card.cc >= 86 && card.cc <= 89)",
        "card.cc == 90",
        "(card.cc >= 100 && card.cc <= 109)",
        "card.cc == 120",
    ]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["-a", "70"], "'70' is not an architecture that there are kernels for. Give some of 75, 80, 86"),
        (["-a", "90;80a"], "100f"),
        (["-a", "90-fake"], "-real or -virtual"),
        (["-a", ";"], "--architectures"),
        (["--dtype", "i32"], "--dtype must be some of bf16, f16, f32, f64, i8, u8, not 'i32'"),
        (["--b-dtype", "u4"], "--b-dtype is 'u4', which needs scales"),
        (["--b-dtype", "mxfp4", "--dtype", "f32"], "gemm_f32_by_mxfp4: `a` is f32"),
        (["--dtype", "nvfp4", "-a", "75"], "quantised operands need sm_80"),
        (["--out-dtype", "nvfp4"], "a result with scales is not exported"),
        (["--operation", "runner", "--bias"], "a gemm_runner has no --bias"),
        (["--operation", "fft"], "(or mixed_gemm), gemm_runner (or runner), grouped_matmul (or grouped_gemm)"),
        (["--gather"], "a matmul has no --gather; leave it out, or name an --operation such as grouped_matmul"),
        (["--operation", "grouped_gemm", "--shapes", "8x8x8"], "must be MxNxKxGROUPS for a grouped_matmul"),
        (["--operation", "grouped_gemm", "--epilogue", SUMS, "--operand", "s=bn"], "an entry for each group"),
        (["--operation", "conv2d"], "give them, as in --shapes 8x56x56x64x128x3x3"),
        (["--stride", "2"], "a matmul has no --stride; leave it out, or name an --operation such as conv2d"),
        (["--operation", "conv1d", "--shapes", "1x2x8x8x3"], "spans (3,), which is more than the padded input's (2,)"),
        (["--precision", "fast"], "tf32, 3xtf32, bf16x9"),
        (["--precision", "tf32", "--dtype", "f16"], "no such --precision for that --dtype"),
        (["--layout", "tn"], "--layout must be r (row-major) or c"),
        (["--activation", "step"], "'relu'"),
        (["--out-dtype", "i8"], "--out-dtype must be bf16 or f32"),
        (["--match", "tile1x1"], "\n  warpsmith.wgmma_gemm.bf16_bf16.row_column_row.tile128x256x64.cluster2x1\n"),
        (["--emit", "sass"], "ptx, cubin, torch"),
        (["--prefix", "a/b"], "--prefix"),
        (["--shapes", "none.csv"], "none.csv"),
        (["--operand", "c=mn"], "there is none"),
        (["--epilogue", "accum +"], "--epilogue"),
        (["--epilogue", "launch(accum)"], "launch"),
        (["--epilogue", "accum + c", "--operand", "e=mn"], "no operand `e`, but only: c"),
        (["--epilogue", "accum + c", "--operand", "c=nm"], "NAME=AXES"),
        (["--epilogue", "accum + c", "--operation", "gated_gemm"], "takes no epilogue"),
        (["--epilogue", SUMS], "say which axes it keeps"),
    ],
)
def test_bad_options_say_what_is_valid_and_write_nothing(tmp_path, options, said):
    assert said in generate(tmp_path / "out", "-a", "90", *options, status=2).stderr
    assert not list(tmp_path.iterdir())


def test_the_selection():
    def names(every=False, **asked):
        return [(x.function_name(), getattr(x, "layout", "")) for x in selection.offered(asked, every, False)]

    dense = [(f"{kind}_{dtype}", "rcr") for kind in ("gemm", "gated_gemm") for dtype in ("bf16", "f16")]
    assert names(layout=["rcr"]) == names()[:4] == dense
    assert [name for name, _ in names()[4:]] == [
        *(f"mixed_gemm_{dtype}_by_u4_g128_zeros" for dtype in ("bf16", "f16")),
        *(f"runner_{dtype}_to_bf16" for dtype in ("e2m1", "e4m3", "e4m3_blocks")),
        *("grouped_gemm_bf16", "mixed_grouped_gemm_bf16_by_mxfp4", "gated_grouped_gemm_bf16_silu"),
    ]
    families = {"mixed_gemm": 18, "runner": 9, "grouped_gemm": 5, "mixed_grouped_gemm": 10, "gated_grouped_gemm": 4}
    assert {family: len(names(operation=[family])) for family in families} == families
    assert names(operation=["mixed_gemm"], dtype=["e4m3"], b_dtype=["i4-g64"]) == [
        (f"mixed_gemm_e4m3_by_i4_g64_to_{out}", "rcr") for out in ("f16", "bf16")
    ]
    assert names(operation=["gemm"], precision=["tf32"], layout=["rr"]) == [("gemm_f32_tf32", "rrr")]
    assert names(operation=["gemm"], dtype=["int8"], out_dtype=["f32", "i8"], bias=["yes"]) == [
        ("gemm_i8_to_f32_bias", "rcr"),
        ("gemm_i8_to_i8_bias", "rcr"),
    ]
    assert len(set(names(every=True))) == 2 * 11 * 8 + sum(families.values())


def test_everything_that_is_offered_has_operators():
    for shape in selection.offered({}, every=True, has_epilogue=False):
        assert shape.example().workload(Simulator()).operators(every=False), shape


def test_a_card_without_quantised_kernels_gets_the_other_defaults(tmp_path):
    said = generate(tmp_path, "-a", "75", "--match", "32x64x64.cluster1x1.sm75.p").stdout
    assert "ws_gemm_f16:" in said and "runner" not in said and not list(tmp_path.rglob("*runner*"))


def test_all_goes_beyond_the_menu(tmp_path):
    assert menu.FURTHER[2].config.tile == (128, 224, 64)
    options = "-a", "90", "--operation", "gemm", "--dtype", "f16", "--layout", "rcr", "--match", "row.tile128x224"
    generate(tmp_path, *options, status=2)
    assert "ws_gemm_f16: 1 operator(s)" in generate(tmp_path, *options, "--all").stdout


def test_a_file_of_shapes_gives_what_the_cost_model_picks(tmp_path):
    (table := tmp_path / "model.csv").write_text("\ufeffLayers\nM;N;K\n\n16;4096;4096\n4096;4096;4096\n")
    warpsmith("generate", "-i", "--architectures", "90", "--output_dir", tmp_path / "out", "--shapes", table)
    picked = {name_of(Matmul(m=m, n=4096, k=4096).workload(Simulator()).chosen()) for m in (16, 4096)}
    (function,) = listing(tmp_path / "out")["functions"]
    assert {name for name in function["operators"] if "any_any_any" not in name} == picked and len(picked) == 2


def test_cards_that_run_the_same_source_share_it(tmp_path):
    generate(tmp_path, "-a", "80;100f-real", "--operation", "gemm", "--dtype", "bf16", "--match", "64x64x64")
    assert {tuple(kernel["architectures"]) for kernel in listing(tmp_path)["kernels"]} == {("80", "100f-real")}
    assert (tmp_path / "src" / "gemm_bf16.cpp").read_text().count("is_open(") == 1


@pytest.mark.slow
def test_the_output_is_the_same_from_any_process_and_folder(tmp_path):
    for seed in "12":
        options = ["generate", "-a", "80;90", "-o", str(tmp_path / seed), "--shapes", "16x512x512", "--bias"]
        code = f"from warpsmith.cli import app; app({[*options, '--emit', 'ptx,cubin,torch']})"
        python(code, PYTHONHASHSEED=seed, WARPSMITH_CACHE_DIR=str(tmp_path / f"cache{seed}"))
    files = contents(tmp_path / "1")
    assert files == contents(tmp_path / "2")
    assert {name.rpartition(".")[2] for name in files} >= {"ptx", "cubin", "cu", "h", "py"}
    assert not [name for name, text in files.items() if str(ROOT).encode() in text or str(tmp_path).encode() in text]


def test_the_manifest_lists_every_file_and_a_second_run_touches_none(tmp_path):
    generate(tmp_path, *ONE)
    files = contents(tmp_path)
    del files["warpsmith.json"]
    assert listing(tmp_path)["files"] == {name: manifest.checksum(text) for name, text in files.items()}
    for path in tmp_path.rglob("*"):
        os.utime(path, (1, 1))
    assert "0 written" in generate(tmp_path, *ONE).stdout
    assert {path.stat().st_mtime for path in tmp_path.rglob("*")} == {1}


def test_a_dry_run_changes_nothing(tmp_path):
    said = generate(tmp_path / "out", *ONE, "--emit", "cubin", "--dry-run").stdout
    assert "would write include/ws_kernels.h" in said and "would write cubin/sm_90a/" in said
    assert not list(tmp_path.iterdir())
    generate(tmp_path, *ONE)
    before = contents(tmp_path)
    assert "would remove src/gemm_bf16.cpp" in generate(tmp_path, *OTHER, "--dry-run").stdout
    assert contents(tmp_path) == before


def test_it_removes_only_its_own_files_as_it_wrote_them(tmp_path):
    generate(tmp_path, *ONE, "--emit", "ptx")
    theirs = {"notes.txt": b"mine", "kernels/mine.cu": b"mine", "src/gemm_bf16.cpp": b"edited"}
    for name, text in theirs.items():
        (tmp_path / name).write_bytes(text)
    assert "gemm_bf16.cpp is no longer generated, and stays" in generate(tmp_path, *OTHER).stderr
    generate(fresh := tmp_path.with_name(tmp_path.name + "-fresh"), *OTHER)
    assert contents(tmp_path) == contents(fresh) | theirs and not (tmp_path / "ptx").exists()


@pytest.mark.parametrize("name", ["CMakeLists.txt", "src", "warpsmith.json"])
def test_it_overwrites_nothing_that_it_did_not_write(tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert "Nothing has been written" in generate(tmp_path, *ONE, status=2).stderr
    assert contents(tmp_path) == {name: b"mine"}
    assert "is not a folder" in generate(tmp_path / name / "below", *ONE, status=2).stderr


@pytest.mark.parametrize("change", [{"version": 2}, {"files": []}, {"files": {"../beside": manifest.checksum(b"")}}])
def test_a_manifest_that_cannot_be_trusted_is_left_alone(tmp_path, change):
    (tmp_path / "beside").touch()
    generate(out := tmp_path / "out", *ONE)
    (out / "warpsmith.json").write_text(json.dumps(listing(out) | change))
    before = contents(tmp_path)
    assert "warpsmith.json" in generate(out, *OTHER, status=2).stderr
    assert contents(tmp_path) == before


def test_it_follows_no_link_out_of_the_folder(tmp_path):
    generate(out := tmp_path / "out", *ONE)
    (out / "kernels").rename(tmp_path / "kept")
    (out / "kernels").symlink_to(tmp_path / "kept")
    before = contents(tmp_path / "kept")
    generate(out, *OTHER, status=2)
    assert contents(tmp_path / "kept") == before


def test_a_run_may_be_interrupted_at_any_file(tmp_path, monkeypatch):
    """Afterwards, a run with yet other options still finds all that either earlier one left."""
    old, interrupted, new = ({"same": b"s", "both": name, f"only/{name.decode()}": b"x"} for name in (b"1", b"2", b"3"))

    def update(files):
        folder.update(tmp_path / "out", files, {"files": {name: manifest.checksum(x) for name, x in files.items()}})

    for limit in itertools.count():
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        update(old)
        calls, publish = itertools.count(), folder.publish

        def stopping(*arguments, limit=limit, calls=calls, publish=publish, **options):
            if next(calls) == limit:
                raise KeyboardInterrupt
            publish(*arguments, **options)

        with monkeypatch.context() as patched:
            patched.setattr(folder, "publish", stopping)
            try:
                update(interrupted)
            except KeyboardInterrupt:
                pass
            else:
                break
        update(new)
        assert {name: x for name, x in contents(tmp_path / "out").items() if name != manifest.NAME} == new
    assert limit == 4


def test_a_manifest_of_version_1_opens(tmp_path):
    shutil.copy(ROOT / "tests" / "export" / "manifest_1.json", tmp_path / manifest.NAME)
    assert "src/gemm_bf16.cpp" in manifest.listed(manifest.read(tmp_path))
    generate(tmp_path, *OTHER)
    assert listing(tmp_path)["version"] == manifest.VERSION


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["source", "-a", "90"], 'extern "C" __global__ void __launch_bounds__'),
        (["ptx", "-a", "100f"], ".target sm_100f"),
        (["resources", "-a", "90", "--match", "64x96"], "0 bytes spill"),
    ],
)
def test_show(options, said):
    assert said in warpsmith("show", options[0], "64x64x64", *options[1:]).stdout
    assert "tile64x64" in warpsmith("show", options[0], "64x64x64", "--match", "tile1x1", status=2).stderr
