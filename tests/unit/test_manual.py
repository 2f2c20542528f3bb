"""Every link of the manual leads somewhere, and its table of muted alerts is what Alertmanager's file does."""

import re
from functools import cache
from pathlib import Path
from urllib.parse import unquote

import pytest
import yaml
from markdown_it import MarkdownIt

from tests.support.exporter import ROOT

MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL, *sorted(ROOT.glob("tests/*/README.md"))]
CHART = ROOT / "charts/sysman-exporter"


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors(page):
    """As GitHub makes them of the headings."""
    titles = [tokens(page)[at + 1] for at, token in enumerate(tokens(page)) if token.type == "heading_open"]
    texts = ["".join(part.content for part in title.children) for title in titles]
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts}


def links(page):
    parts = [part for token in tokens(page) for part in token.children or ()]
    targets = [part.attrGet("href") or part.attrGet("src") for part in parts]
    return [unquote(target) for target in targets if target and not re.match(r"\w+:", target)]


def leads_somewhere(link, page):
    path, _, anchor = link.partition("#")
    target = (page.parent / path).resolve() if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_link_has_its_file_and_its_heading(page):
    assert [link for link in links(page) if not leads_somewhere(link, page)] == []


def test_each_page_that_the_product_names_has_its_file_and_its_heading():
    files = [path for folder in ("exporter", "charts", "dashboards", "deploy") for path in (ROOT / folder).rglob("*")]
    texts = [path.read_text() for path in files if path.is_file() and "__pycache__" not in path.parts]
    named = {link for text in texts for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", text)}
    assert "docs/alerts.md#intelgpudown" in named
    assert [link for link in named if not leads_somewhere(link, ROOT / "README.md")] == []


def test_the_readme_lists_every_page():
    listed = {Path(link.partition("#")[0]).name for link in links(ROOT / "README.md")}
    assert {page.name for page in MANUAL} - listed == set()


def test_the_table_of_muted_alerts_is_the_file_s():
    alerts = re.findall(r"- alert: (\w+)", (CHART / "rules/gpu.rules.yaml").read_text())

    def matching(matchers):
        """No name stands in the table's row for all other alerts."""
        conditions = [found.groups() for each in matchers if (found := re.fullmatch(r'alertname (\S+) "(.*)"', each))]
        if any(operator == "!=" for operator, _ in conditions):
            return []
        return [name for name in alerts if all(re.fullmatch(pattern, name) for _, pattern in conditions)]

    muted = {
        (source, target, "GPU" if "pci_bdf" in rule["equal"] else "node")
        for rule in yaml.safe_load((CHART / "alertmanager/gpu.routes.yaml").read_text())["inhibit_rules"]
        for source in matching(rule["source_matchers"])
        for target in matching(rule["target_matchers"])
    }
    rows = re.findall(r"(?m)^\| `(\w+)`[^|]*\|([^|]*)\| (GPU|node) \|$", (ROOT / "docs/routing.md").read_text())
    listed = {(source, name, scope) for source, cell, scope in rows for name in alerts if f"`{name}`" in cell}
    assert muted
    assert listed == muted
