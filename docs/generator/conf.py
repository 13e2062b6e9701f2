"""Sphinx's settings, for `make doc`. The pages are plain Markdown, so what Sphinx needs is added here."""

import re
import shutil
from pathlib import Path

from pygments.lexers import TextLexer
from sphinx.application import Sphinx

project = html_title = "ngraph"
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "benchmarks/README.md"]
exclude_patterns = [".*", "build"]
extensions = ["myst_parser"]
myst_heading_anchors = 4
myst_disable_syntax = ["html_inline", "html_block"]
highlight_language = "text"
smartquotes = False
html_theme = "furo"
html_copy_source = html_show_copyright = False


def _navigation(readme: str) -> str:
    """A section of the side bar for each of the README's tables of pages."""
    trees = []
    for caption, rows in re.findall(r"^\| ([^|]+) \| Covers \|\n((?:\|.*\n)+)", readme, re.MULTILINE):
        pages = re.findall(r"^\| \[(.+?)\]\(([\w/-]+)\.md\)", rows, re.MULTILINE)
        entries = "".join(f"{title} <{page}>\n" for title, page in pages)
        trees.append(f"```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}```")
    return "\n\n".join(trees)


def _without_links_to_folders(text: str, page: Path) -> str:
    """Only a repository's host can show a folder."""

    def replacement(link: re.Match[str]) -> str:
        if not (page.parent / link[2]).is_dir():
            return link[0]
        folder = link[2].removeprefix("../")
        return f"`{folder}`" if link[1] == folder else f"{link[1]} (`{folder}`)"

    return re.sub(r"\[([^\]]+)\]\(([\w./-]+)\)", replacement, text)


def _complete(app: Sphinx, page: str, source: list[str]) -> None:
    text = _without_links_to_folders(source[0], app.srcdir / page)
    if page == root_doc:
        text += "\n" + _navigation(text)
    source[0] = text


def _write_index(app: Sphinx, error: Exception | None) -> None:
    if not error:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    app.add_lexer("mlir", TextLexer)  # Pygments has none.
    app.connect("source-read", _complete)
    app.connect("build-finished", _write_index)
