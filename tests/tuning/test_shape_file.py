import pytest

from warpsmith.tuning import shape_file
from warpsmith.tuning.shapes import GatedMatmul, Matmul

CLEAN = "name,m,n,k,out_dtype\nqkv é,16,6144,4096,\ndown,4096,4096,14336,f32\n"
SHAPES = [Matmul(name="qkv é", m=16, n=6144, k=4096), Matmul(name="down", m=4096, n=4096, k=14336, out_dtype="f32")]
EXCEL = (
    "Llama, 8B;;;;;\r\n;;;;;\r\nNAME; M ;N;K;Out Dtype;\r\n\r\n"
    'qkv é;16,00;6.144;4096;;\r\n;;;;;\r\n"down";4096;4\xa0096;14336.0;Float32;\r\n\r\n'
)


@pytest.fixture
def read(tmp_path):
    def read(contents, defaults=None):
        (path := tmp_path / "shapes.csv").write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return shape_file.read(path, defaults)

    return read


@pytest.mark.parametrize(
    "contents",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("6144", '"6,144"').replace("\ndown", "\n# the MLP\nname,m,n,k,out_dtype\ndown"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        EXCEL.encode("utf-8-sig"),
        EXCEL.encode("cp1252"),
    ],
    ids=["clean", "bom", "mac", "comments", "unicode text", "sep", "excel", "excel 1252"],
)
def test_every_way_of_saving_reads_alike(read, contents):
    assert read(contents) == (SHAPES, [])


def test_columns_defaults_and_unknown_headings(read):
    text = "k,n,m,Owner,dtype,layout,bias,operation\n8,16,24,me,fp16,row_column_column,TRUE,\n8,16,24,,,,,gated_matmul"
    assert read(text, {"layout": "rr", "batch": "2"}) == (
        [
            Matmul(m=24, n=16, k=8, batch=2, dtype="f16", layout="rcc", bias=True),
            GatedMatmul(m=24, n=16, k=8, batch=2, layout="rrr"),
        ],
        ["Owner"],
    )


def test_every_bad_row_is_named_by_its_line(read):
    rows = ["Title", "", "m;n;k;dtype;activation;name", '1;2;3;;;"two\nlines"', "x;2;3", "1;2", "", "1;0;3", "1;2;3.5"]
    rows += ["4.000;2;3", "1;2;3;bf17", "1;2;3;bool", "1;2;3;;gleu", "1;2;3;;;;7"]
    with pytest.raises(ValueError) as raised:
        read("\n".join(rows))
    expected = {
        6: "`m` must be a whole number",
        7: "`k` is missing",
        9: "`n` must",
        10: "not '3.5'",
        11: "may be 4 or 4000",
        12: "`dtype` must",
        13: "bool",
        14: "`activation` must",
        15: "more cells",
    }
    for fault, (line, text) in zip(str(raised.value).splitlines(), expected.items(), strict=True):
        assert f"shapes.csv, line {line}: " in fault and text in fault


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "no header"),
        ("1,2,3\n", "no header"),
        ("m,n,k\n\n", "no shapes"),
        ("m,n,k,M\n1,2,3,4", "line 1: there are two `m`"),
        ('m,n,k,name\n1,2,3,"open\n4,5,6,lost\n', "line 2: a quote"),
        ('m,n,k,name\n1,2,3,"open\n4,5,6,lost', "line 2: a quote"),
        (b"PK\x03\x04", "save the sheet as CSV"),
        ("m,n,k\n" + "x,1,1\n" * 25, "and 15 more"),
    ],
)
def test_a_file_that_is_no_table_of_shapes(read, contents, message):
    with pytest.raises(ValueError, match=message):
        read(contents)


def test_a_table_of_products_may_have_columns_that_a_convolution_would_read(tmp_path):
    (path := tmp_path / "shapes.csv").write_text("m,n,k,h,stride\n8,16,32,heads,long")
    assert shape_file.read(path) == ([Matmul(m=8, n=16, k=32)], ["h", "stride"])
