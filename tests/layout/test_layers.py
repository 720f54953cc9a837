"""Folders under src/ depend only downwards, in the order of TERRACE_LAYERS."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAYERS = re.search(r"set\(TERRACE_LAYERS ([^)]*)\)", (ROOT / "CMakeLists.txt").read_text())[1].split()
INCLUDE = re.compile(r'^\s*#\s*include\s*([<"][^>"]+)', re.MULTILINE)
VENDOR = re.compile(r"<(cuda|cub/|cublas|cudnn|cooperative_groups|mma\.h|nv|thrust/|hip|roc|amd_|hsa)")
KNOWS_VENDORS = ("backend/gpu/lanes/", "backend/gpu/runtime/")
# These know devices only through ops/ and the engine.
KNOWS_NO_BACK_END = ("memory", "model", "server")
GENERATED = {"sim_builds.inc"}


def layer_of(path):
    return next((layer for layer in LAYERS if path.startswith(layer + "/")), None)


def fault(path, included):
    """Why the file at `path`, under src/, may not have `included`, which starts with its bracket or quote."""
    layer, header = layer_of(path), included[1:]
    other = "library" if header.startswith("terrace/") else layer_of(header)
    if layer is None:
        return "is in no layer"
    if VENDOR.match(included) and not path.startswith(KNOWS_VENDORS):
        return "has a vendor's header"
    if ".." in header or (other is None and included[0] == '"' and header not in GENERATED):
        return "has a header that is not named from src/"
    if other is None or other == layer:
        return None
    if LAYERS.index(other) > LAYERS.index(layer):
        return "depends upwards"
    if other.startswith("backend/") and layer.startswith(("backend/", *KNOWS_NO_BACK_END)):
        return "depends on a back end"
    return None


def test_every_include_keeps_the_rules():
    sources = [path for path in (ROOT / "src").rglob("*") if path.suffix in (".h", ".cpp", ".cu", ".cuh", ".hip")]
    includes = [
        (str(source.relative_to(ROOT / "src")), included)
        for source in sources
        for included in INCLUDE.findall(source.read_text())
    ]
    assert {layer_of(path) for path, _ in includes} >= set(LAYERS)
    assert [f"{path} {why}: {included[1:]}" for path, included in includes if (why := fault(path, included))] == []


@pytest.mark.parametrize(
    ("path", "included", "expected"),
    [
        ("engine/a.cpp", '"backend/gpu/open.h', None),
        ("backend/gpu/runtime/a.cpp", "<cuda.h", None),
        ("base/a.h", '"format/gguf.h', "depends upwards"),
        ("engine/a.h", "<server/job.h", "depends upwards"),
        ("engine/a.h", '"terrace/model.h', "depends upwards"),
        ("backend/gpu/a.cpp", '"backend/cpu/open.h', "depends on a back end"),
        ("model/a.cpp", '"backend/cpu/open.h', "depends on a back end"),
        ("backend/gpu/kernels/a.h", "<hip/hip_runtime.h", "has a vendor's header"),
        ("base/a.h", '"base/../cli/terminal.h', "has a header that is not named from src/"),
        ("misc/a.h", "<vector", "is in no layer"),
    ],
)
def test_the_rules(path, included, expected):
    assert fault(path, included) == expected


def test_public_headers_need_only_the_standard_library_and_each_other():
    includes = {name for path in (ROOT / "include").rglob("*.h") for name in INCLUDE.findall(path.read_text())}
    assert {name for name in includes if not re.fullmatch(r'<\w+|"terrace/\w+\.h', name)} == set()


def test_the_architecture_page_lists_the_same_layers():
    page = (ROOT / "docs" / "architecture.md").read_text()
    table = page.partition("## Layers")[2].partition("\n## ")[0]
    assert re.findall(r"^\| `([\w/]+)/` \|", table, re.MULTILINE) == LAYERS
