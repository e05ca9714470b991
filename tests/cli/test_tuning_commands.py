"""`list`, `profile` and `tune`."""

import csv
import ctypes
import io
import json
import sys
from functools import partial
from xml.etree import ElementTree

import pytest
import torch

import warpsmith as ws
from tests.support import warpsmith
from warpsmith.cli import options
from warpsmith.runtime import timing
from warpsmith.tuning import bench, measuring

HOSTILE = "=cmd|'[/b]<script>&\";@x"


def rows(*arguments, status=0):
    return json.loads(warpsmith(*arguments, "--format", "json", status=status).stdout)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_gpu(monkeypatch):
    def refuse(index):
        raise ws.DriverError("the NVIDIA driver cannot be loaded. Install it")

    monkeypatch.setattr(options, "gpu", refuse)


@pytest.fixture
def card(fake, monkeypatch):
    """torch works on the fake GPU's memory as on the host's, and takes 4 ms a call."""

    def as_tensor(torch, memory):
        return torch.frombuffer((ctypes.c_uint8 * memory.size_bytes).from_address(memory.address), dtype=torch.uint8)

    monkeypatch.setattr(options, "gpu", lambda index: fake)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(bench, "_as_tensor", as_tensor)
    monkeypatch.setattr(timing, "capture_torch", lambda calls, count: partial(fake.cu.cuGraphLaunch, 4 * count, 0))
    return fake


def test_list_needs_no_gpu(no_gpu):
    halves = rows("list", "--dtype", "float16", "--out-dtype", "f32", "--match", "row_column_row*splitk")
    assert halves and all(".f16_f32.row_column_row." in x["operator"] and "splitk" in x["operator"] for x in halves)

    ranked = rows("list", "16x4096x4096")
    assert [x["chosen"] for x in ranked] == [True] + [False] * (len(ranked) - 1)
    assert [x["estimated_us"] for x in ranked] == sorted(x["estimated_us"] for x in ranked)
    assert ranked[0]["operator"] in warpsmith("list", "16x4096x4096").stdout.splitlines()[1]
    assert "no winners" in warpsmith("list", "--tuned").stderr


def test_formats_are_listed_and_shown_by_name(no_gpu):
    listed = rows("list", "--dtype", "f16", "--b-dtype", "int4_g128")
    assert listed and {(x["dtype"], x["b_dtype"]) for x in listed} == {("f16", "i4-f16-1x128")}
    assert "give one" in warpsmith("list", "--b-dtype", "u2_g64").stderr
    assert all("bf16_u2-bf16-1x64" in x["operator"] for x in rows("list", "16x512x512", "--b-dtype", "u2_g64"))
    assert "e2m1-e4m3-1x16" in warpsmith("show", "source", "16x512x512", "--operation", "runner", "-a", "80").stdout
    assert "need sm_80" in warpsmith("show", "ptx", "64x64x64", "--dtype", "e4m3", "-a", "75", status=2).output


def test_quantised_operands_are_profiled_beside_bf16(card):
    found = rows("profile", "8x16x64", "--dtype", "fp8_row")
    assert {x["status"] for x in found} == {"ok"} and found[-1]["operator"] == "cuBLAS, in bf16"


@pytest.mark.parametrize("command", ["profile", "tune"])
def test_without_a_gpu_nothing_is_timed(no_gpu, command, tmp_path):
    result = warpsmith(command, "64x64x64", "-o", "out.csv", status=1)
    assert "needs a GPU" in result.stderr and not result.stdout and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("profile", "give sizes or a file"),
        ("profile 64x64", "must be MxNxK"),
        ("profile 64x0x64", "`n` must be a whole number"),
        ("profile absent.csv", "absent.csv cannot be read"),
        ("profile 8x8x8 --dtype bf17", "--dtype must be an element type"),
        ("profile 8x8x8 --out-dtype f16", "--out-dtype must be"),
        ("profile 8x8x8 --layout tn", "--layout must be"),
        ("profile 8x8x8 --operation conv", "--operation must be one of matmul (or gemm), "),
        ("profile 8x8x8 --match nothing", "--match: no operator"),
        ("profile 8x8x8 -o out.txt", "must end in .csv or .json"),
        ("profile 8x8x8 -o absent/out.csv", "--output: cannot write"),
        ("profile 8x8x8 --plot out.png", "--plot: 'out.png' must end in .svg"),
        ("profile shapes.csv -o ./shapes.csv", "is a file of shapes"),
        ("tune 8x8x8 -o tuning.json", "is the tuning file"),
        ("tune shapes.csv", "shapes.csv, line 3: `k` must"),
        ("list --layout rrr", "--layout: needs a shape"),
        ("list 8x8x8 --tuned", "--tuned:"),
        ("profile 1x8x8x4x4x3x3", "or add --operation conv2d"),
        ("profile --operation conv3d", "as in `warpsmith profile 2x16x28x28x64x128x3x3x3 --operation conv3d`"),
        ("profile 8x8x8 --pad_h 1", "a matmul has no `pad_h`"),
        ("profile 8x8x8 --n 4", "--n: '8x8x8' has that size too"),
        ("profile --operation conv1d --n 1 --w 8 --c 4 --k 4", "`s` is missing; a conv1d needs n, w, c, k, s"),
        *(
            (f"profile 1x8x8x4x6x3x3 --operation conv2d {options}", message)
            for options, message in [
                ("--conv-kind up", "--conv-kind must be fprop, dgrad, wgrad or transposed"),
                ("--stride 0", "--stride is 0, and must be 1"),
                ("--stride 1x2x1", "--stride must have one number or 2"),
                ("--padding -1", "--padding must be a whole number"),
                ("--padding 1 --pad_h 2", "--padding is given both whole and axis by axis"),
                ("--padding same --stride 2", "needs a stride of 1"),
                ("--dilation 4", "spans (9, 9), which is more than the padded input's (8, 8)"),
                ("--groups 4", "--groups is 4, and must divide both `c` (4) and `k` (6)"),
                ("--output-padding 1", "--conv-kind is fprop, which takes no --output-padding"),
                ("--conv-kind wgrad --bias", "takes no --bias"),
                ("--layout rcr", "--layout of a convolution must be last (or nhwc)"),
                ("--dtype e4m3", "must be both bf16"),
                ("--batch 2", "a conv2d has no --batch"),
            ]
        ),
    ],
)
def test_bad_input_is_refused_before_any_work(card, tmp_path, arguments, message):
    (tmp_path / "shapes.csv").write_text("m,n,k\n8,8,8\n8,8,eight\n")
    assert message in warpsmith(*arguments.split(), status=2).stderr
    assert not card.compiled and not card.launched and [x.name for x in tmp_path.iterdir()] == ["shapes.csv"]


def test_profile_reports_beside_cublas_and_names_stay_text(card, tmp_path, tuning_file):
    quoted = HOSTILE.replace('"', '""')
    (tmp_path / "in.csv").write_text(f'name,m,n,k,batch,layout\n"{quoted}",1,24,32\nplain,9,8,16,2,crc\n')
    result = warpsmith("profile", "in.csv", "-o", "out.csv", "-o", "out.json", "--plot", "out.svg")
    assert HOSTILE in result.stdout and "1.33 times the speed of cuBLAS" in result.stdout and "2/2" in result.stderr

    found = json.loads((tmp_path / "out.json").read_text())
    figures = [(2000, 2, False, "ok"), (3000, 1.3333, True, "ok"), (4000, 1, False, "ok")]
    assert [(x["microseconds"], x["speedup"], x["chosen"], x["status"]) for x in found] == figures * 2
    assert (found[2]["name"], found[2]["operator"]) == (HOSTILE, "cuBLAS")
    assert found[3]["tflops"] == pytest.approx(2 * 9 * 8 * 16 * 2 / 2000e-6 / 1e12)

    table = list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text())))
    assert table[0]["name"] == "'" + HOSTILE.replace(";", ";'") and list(table[0]) == list(found[0])
    picture = ElementTree.parse(tmp_path / "out.svg")
    assert f"{HOSTILE} 1x24x32" in picture.getroot().itertext() and len(picture.findall(".//{*}g/{*}rect")) == 6
    assert not tuning_file.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "peer"),
    [
        ("attention 1x2x3x16x16 --kv-heads 1 --page 8 --window 4", "torch SDPA, no pages, mask in memory"),
        ("matmul_topk_softmax 4x16x16 --out-dtype f32", "eager torch, in bf16"),
    ],
)
def test_profile_names_what_a_peer_does_otherwise(card, shape, peer):
    *ours, other = rows("profile", "--operation", *shape.split())
    assert [(x["status"], x["speedup"]) for x in ours] == [("ok", 2), ("ok", 1.3333)]
    assert (other["operator"], other["microseconds"]) == (peer, 4000) and other["error"] < 0.05


def test_profile_without_torch_and_with_a_wrong_operator(card, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    card.sabotage[1] = lambda values: ctypes.memset(values[2], 0, 16)
    result = warpsmith("profile", "8x8x8", "--format", "json", status=1)
    assert [(x["status"], x["microseconds"]) for x in json.loads(result.stdout)] == [("ok", 3000), ("wrong", None)]
    assert "cuBLAS and cuDNN are left out" in result.stderr and "wrong result" in result.stderr


@pytest.mark.parametrize(("fault", "status", "kept"), [(KeyboardInterrupt, 130, [8]), (ws.DriverError, 1, [8, 24])])
def test_a_shape_that_fails_loses_no_other(card, monkeypatch, tmp_path, fault, status, kept):
    def fail_on_the_second(workload, device):
        if workload.problem.size[0] == 16:
            raise fault("out of memory")
        return bench.Bench(workload, device)

    monkeypatch.setattr(measuring, "Bench", fail_on_the_second)
    warpsmith("tune", "8x8x8", "16x8x8", "24x8x8", "-o", "out.json", status=status)
    assert sorted({x["m"] for x in json.loads((tmp_path / "out.json").read_text())}) == kept
    assert len(rows("list", "--tuned")) == len(kept)


def test_what_tune_saves_is_what_a_call_gets(card, tuning_file):
    shape = "8x16x32", "--layout", "rr", "--bias", "--activation", "relu"
    printed = warpsmith("tune", *shape).stdout
    (saved,) = rows("list", "--tuned")
    assert saved["operator"] in printed and "1.50" in printed and str(tuning_file) in printed
    assert [x["operator"] for x in rows("list", *shape) if x["chosen"]] == [saved["operator"]]

    a, b, bias = (card.put(torch.zeros(size).numpy().astype(ws.dtypes.bf16.numpy)) for size in ((8, 32), (32, 16), 16))
    ws.matmul(a, b, bias=bias, activation="relu")
    assert card.launched[-1] == saved["operator"]

    tuning_file.write_text("{")
    assert "is damaged" in warpsmith("tune", *shape, status=1).stderr and tuning_file.read_text() == "{"


@pytest.mark.gpu
def test_on_a_gpu(tmp_path):
    print(warpsmith("tune", "2048x2048x2048").stdout)
    print(warpsmith("profile", "2048x2048x2048", "-o", "out.json", "--plot", "out.svg").stdout)
    found, (saved,) = json.loads((tmp_path / "out.json").read_text()), rows("list", "--tuned")
    assert all(x["status"] == "ok" and x["tflops"] for x in found) and "cuBLAS" in (tmp_path / "out.svg").read_text()
    assert [x["operator"] for x in found if x["chosen"]] == [saved["operator"]]


@pytest.mark.parametrize(
    ("given", "peer"),
    [
        (["--operation", "grouped_matmul", "--gather"], "cuBLAS, group by group, no gather"),
        pytest.param(["--operation", "grouped_matmul"], "cuBLAS, group by group", marks=pytest.mark.slow),
        pytest.param(["--operation", "mixed_grouped_gemm"], "cuBLAS, in bf16, group by group", marks=pytest.mark.slow),
    ],
)
def test_groups_are_profiled_beside_a_call_for_each(card, given, peer):
    found = rows("profile", "24x16x64x3", *given)
    assert {(x["status"], x["groups"]) for x in found} == {("ok", 3)} and found[-1]["operator"] == peer


def test_a_file_may_mix_plain_and_grouped_shapes(card, tmp_path):
    (tmp_path / "model.csv").write_text("operation,m,n,k,groups\n,8,16,64,\ngated_grouped_matmul,8,16,64,2")
    assert "Saved 2 winner(s)" in warpsmith("tune", "model.csv", "-o", "results.csv").stdout
    assert ["groups=m" in x["problem"] for x in rows("list", "--tuned")].count(True) == 1
    (tmp_path / "model.csv").write_text("operation,m,n,k\ngrouped_matmul,8,16,64")
    assert "line 2: `groups` is missing" in warpsmith("tune", "model.csv", status=2).stderr


def test_a_convolution_takes_the_options_of_cutlass(no_gpu):
    ours = "2x9x8x16x32x3x1 --conv-kind dgrad --stride 2x1 --padding 1x0 --dilation 2 --groups 2"
    theirs = (
        "--conv_kind=dgrad --n=2 --h=9 --w=8 --c=16 --k=32 --r=3 --s=1 --g=2 --stride_h=2 --pad_h=1 --pad_w=0 "
        "--dilation_h=2 --dilation_w=2"
    )
    listed, same = (rows("list", "--operation=conv2d", *options.split()) for options in (ours, theirs))
    assert listed == same and all(".dgrad." in x["operator"] and x["stride"] == "2x1" for x in listed)


def test_a_convolution_is_profiled_beside_cudnn_and_its_results_are_a_shape_file(card, tmp_path):
    (tmp_path / "in.csv").write_text("operation,W,C,K,S,stride,conv_kind\nconv1d,5,16,8,2,2,deconv")
    printed = warpsmith("profile", "in.csv", "--n", "2", "-o", "out.csv").stdout
    assert "conv1d 2x5x16x8x2 conv_kind=transposed stride=2" in printed and "1.33 times the speed of cuDNN" in printed
    found = list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text())))
    size = 2 * (2 * 5 * 16 + 16 * 8 * 2 + 2 * 10 * 8)
    assert {(x["status"], int(x["flops"]), int(x["bytes"])) for x in found} == {("ok", 2 * 2 * 5 * 16 * 8 * 2, size)}
    assert (found[-1]["operator"], float(found[-1]["gb_per_second"])) == ("cuDNN", size / 4e6)
    assert {x["operator"] for x in found[:-1]} <= {x["operator"] for x in rows("list", "out.csv")}


@pytest.mark.gpu
def test_a_convolution_on_a_gpu():
    shape = "8x28x28x128x128x3x3", "--operation", "conv2d", "--padding", "1", "--bias", "--activation", "relu"
    print(warpsmith("tune", *shape).stdout)
    found, (saved,) = rows("profile", *shape), rows("list", "--tuned")
    assert all(x["status"] == "ok" and x["tflops"] for x in found)
    assert "cuDNN, no epilogue" in [x["operator"] for x in found]
    assert [x["operator"] for x in found if x["chosen"]] == [saved["operator"]]
