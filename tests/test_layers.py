"""The rules that keep the package simple to read, and quick to import."""

import ast

from tests.support import ROOT, python

PACKAGE = ROOT / "src" / "warpsmith"
ROWS = [
    ["errors", "dtypes", "arch"],
    ["layout", "formats"],
    ["ir"],
    ["atoms"],
    ["lang", "emit", "sim"],
    ["parts"],
    ["kernels", "runtime"],
    ["operators"],
    ["functions", "epilogue"],
    ["tuning"],
    ["export"],
    ["cli", "integrations"],
    ["nn", "sparse"],
]
ROW_OF = {name: row for row, names in enumerate(ROWS) for name in names}


def imports(path):
    """The top-level parts of the package that a file imports."""
    package = path.relative_to(PACKAGE.parent).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            modules = [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = list(package[: len(package) - node.level + 1] if node.level else ())
            modules = [base + (node.module.split(".") if node.module else []) + [alias.name] for alias in node.names]
        else:
            continue
        yield from (module[1] for module in modules if module[0] == "warpsmith" and module[1:] != ["__version__"])


def test_each_row_imports_only_from_the_rows_above():
    wrong = [
        f"{path.relative_to(PACKAGE)} imports {imported}"
        for path in PACKAGE.rglob("*.py")
        if not (own := path.relative_to(PACKAGE).parts[0].removesuffix(".py")).startswith("__")
        for imported in imports(path)
        if imported != own and ROW_OF[imported] >= ROW_OF[own]
    ]
    assert not wrong


def test_atoms_do_not_use_layouts():
    assert "layout" not in {name for path in (PACKAGE / "atoms").glob("*.py") for name in imports(path)}


def test_importing_loads_no_framework_and_no_cuda():
    loaded = python("import sys, warpsmith; print(*{name.split('.')[0] for name in sys.modules})").stdout.split()
    assert not {"torch", "jax", "cupy", "ml_dtypes", "typer", "rich", "filelock"} & set(loaded)
    assert "bindings" not in python("import sys, warpsmith; print(*sys.modules)").stdout


def test_the_performance_page_is_built_from_the_saved_results():
    from benchmarks import report

    assert report.page() == report.PAGE.read_text(encoding="utf-8")
