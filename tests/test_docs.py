"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import sys
from pathlib import Path

import pytest

import probgraph as pg
from probgraph import cli
from probgraph.datasets.outbreak import simulate_outbreak

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_resolve(page, tmp_path, monkeypatch):
    text, graph = page.read_text(encoding="utf-8"), simulate_outbreak(8, 60, random_state=1)
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pg.neural.NeuralModel, "_by_name", dict(pg.neural.MODELS))
    pg.to_frame(graph.x[..., 0] ** 2, graph, "cases").to_csv("cases.csv", index=False)
    Path("borders.csv").write_text("from,to\n" + "".join(f"town-{a},town-{b}\n" for a, b in graph.edges.T))
    names = {"__name__": "example"}
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(compile(block, page.name, "exec"), names)
        for line in block.splitlines() if language == "sh" else ():
            monkeypatch.setattr(sys, "argv", shlex.split(line, comments=True))
            with pytest.raises(SystemExit) as stop:
                cli.main()
            assert stop.value.code == 0
