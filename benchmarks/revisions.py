"""Another commit's ngraph, to compare the working tree with."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def package_of(commit: str | None) -> str:
    """Return a folder from which `import ngraph` gives a commit's code, or for None the working tree's."""
    tree = ROOT
    if commit is not None:
        digest = subprocess.check_output(["git", "rev-parse", "--short", commit], cwd=ROOT, text=True).strip()
        tree = ROOT / "build" / "revisions" / digest
        tree.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(["git", "archive", digest], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=tree, check=True)
    subprocess.run(["make", "--silent", "view"], cwd=tree, check=True)
    return str(tree / "build" / "view")
