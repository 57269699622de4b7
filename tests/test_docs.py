"""The examples of the manual and of docstrings run, links lead somewhere, and the map of the package is true."""

import doctest
import importlib
import re
import shlex
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import probgraph as pg
from probgraph import cli
from probgraph.datasets.outbreak import simulate_outbreak
from tests.oracles.links import write_events

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
PACKAGE = ROOT / "probgraph"
PARTS = [path for path in PACKAGE.iterdir() if not path.name.startswith("__")]
FOLDERS = [path for path in PARTS if any(path.glob("*.py"))]
SOURCES = sorted([*PACKAGE.glob("*.py"), *(path for folder in FOLDERS for path in folder.rglob("*.py"))])
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in SOURCES
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_resolve(page, tmp_path, monkeypatch):
    text, graph = page.read_text(encoding="utf-8"), simulate_outbreak(8, 60, random_state=1)
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pg.neural.NeuralModel, "_by_name", dict(pg.neural.MODELS))
    pg.to_frame(graph.x[..., 0] ** 2, graph, "cases").to_csv("cases.csv", index=False)
    Path("borders.csv").write_text("from,to\n" + "".join(f"town-{a},town-{b}\n" for a, b in graph.edges.T))
    write_events(pg.datasets.simulate_contacts(20, 24))
    names = {"__name__": "example"}
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(compile(block, page.name, "exec"), names)
        for line in block.splitlines() if language == "sh" else ():
            monkeypatch.setattr(sys, "argv", shlex.split(line, comments=True))
            with pytest.raises(SystemExit) as stop:
                cli.main()
            assert stop.value.code == 0


@pytest.mark.parametrize("name", MODULES_WITH_EXAMPLES)
def test_docstring_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pg.neural.NeuralModel, "_by_name", dict(pg.neural.MODELS))
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    module = importlib.import_module(name)
    results = doctest.testmod(module, extraglobs={"pg": pg, "np": np}, optionflags=flags, verbose=False)
    assert not results.failed


def test_the_table_of_parts_the_import_contract_and_the_folders_agree():
    table = re.findall(r"^\| `([\w./]+)` \|", (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8"), re.MULTILINE)
    modules = [path.name for path in PARTS if path.suffix == ".py"]
    assert sorted(table) == sorted([*modules, *(f"{folder.name}/" for folder in FOLDERS)])
    assert len(list(PACKAGE.glob("*.py"))) <= 8

    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    layers = project["tool"]["importlinter"]["contracts"][0]["layers"]
    assert [Path(part).stem for part in table] == layers[::-1]
    packages = {".".join(path.parent.relative_to(ROOT).parts) for path in SOURCES}
    assert packages == set(project["tool"]["setuptools"]["packages"])
