"""Every pass, op and message has a test in test/filecheck, and every check there is run."""

import ast
import re
from collections.abc import Iterator

from paths import ROOT

from ngraph.dialects.kernels import KERNELS
from ngraph.dialects.loops import LOOPS
from ngraph.dialects.tensor_axes import AXES
from ngraph.transforms import pipeline

TESTS = {path: path.read_text(encoding="utf-8") for path in sorted(ROOT.glob("test/filecheck/**/*.mlir"))}

SUFFIX = r"(-(NEXT|SAME|NOT|DAG|LABEL|EMPTY|COUNT-\d+))?(\{LITERAL\})?"
"""The pattern of what may follow a check prefix in a FileCheck directive, such as `-NEXT`."""
LIT_KEYWORDS = ("RUN", "DEFINE", "REDEFINE", "REQUIRES", "UNSUPPORTED", "XFAIL")
MESSAGE_POSITIONS = {"VerifyException": 0, "raise_error": 0, "error_at": 1, "equal": 2, "at_most": 2}
"""The position of the message among the arguments of each function that reports an error."""


def run_lines(text: str) -> str:
    """Return the commands of a lit test, one on each line."""
    return "\n".join(re.findall(r"// RUN:(.*)", text))


def prefixes(text: str) -> set[str]:
    """Return the check prefixes that a file's RUN lines ask for."""
    commands = run_lines(text)
    found = set()
    for names in re.findall(r"--check-prefix(?:es)?[= ]([\w,]+)", commands):
        found.update(names.split(","))
    if re.search(r"ROUNDTRIP|filecheck %s(?! --check-prefix)", commands):
        found.add("CHECK")
    return found


def expected_lines(text: str) -> list[str]:
    """Return the text that a file's checks expect to see."""
    directive = rf"// (?:{'|'.join(prefixes(text))})(?:-NEXT|-SAME|-DAG)?:(.*)"
    return re.findall(directive, text)


def message_expressions(tree: ast.AST) -> Iterator[ast.expr]:
    """Yield the expressions in a module that are error messages.

    They are the arguments in `MESSAGE_POSITIONS`, whatever is assigned to a variable called `message`, and
    whatever a method called `mismatch` returns.
    """
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name in MESSAGE_POSITIONS:
                position = MESSAGE_POSITIONS[name]
                if position < len(node.args):
                    yield node.args[position]
            case ast.Assign(targets=[ast.Name(id="message")]):
                yield node.value
            case ast.FunctionDef(name="mismatch"):
                yield from (n.value for n in ast.walk(node) if isinstance(n, ast.Return) and n.value)


def longest_fragment(message: ast.expr) -> str:
    """Return the longest run of literal text in a message, or "" if the message is built elsewhere."""
    parts = message.values if isinstance(message, ast.JoinedStr) else [message]
    literals = [p.value.strip() for p in parts if isinstance(p, ast.Constant) and isinstance(p.value, str)]
    return max(literals, key=len, default="")


def test_every_pass_is_run():
    commands = "\n".join(map(run_lines, TESTS.values()))
    pipelines = re.findall(r"-p '?([^\s']+)", re.sub(r"\{.*?\}", "", commands))
    run = {name for names in pipelines for name in names.split(",")}
    assert [kind.name for kind in pipeline.ALL if kind.name not in run] == []


def test_every_op_round_trips():
    sources = [re.sub(r"//.*", "", text) for text in TESTS.values() if "ROUNDTRIP" in run_lines(text)]
    used = set(re.findall(r"\w+\.\w+", "\n".join(sources)))
    ops = [op.name for dialect in (AXES, KERNELS, LOOPS) for op in dialect.operations]
    assert [name for name in ops if name not in used] == []


def test_every_message_is_checked():
    expected = "\n".join(line for text in TESTS.values() for line in expected_lines(text))
    messages = {}
    for folder in ("dialects", "transforms", "backends"):
        for path in sorted((ROOT / folder).rglob("*.py")):
            if path.parent.name == "reference":  # `ngraph-opt` does not run the reference interpreter.
                continue
            for message in message_expressions(ast.parse(path.read_text(encoding="utf-8"))):
                place = f"{path.relative_to(ROOT)}:{message.lineno}:{message.col_offset}"
                messages[place] = longest_fragment(message)
    assert messages
    assert [f"{place}: {fragment}" for place, fragment in messages.items() if fragment not in expected] == []


def test_no_check_is_mistyped():
    """FileCheck silently skips a directive that it does not know, or whose prefix it was not given."""
    mistyped = []
    for path, text in TESTS.items():
        known = "|".join([*LIT_KEYWORDS, *(prefix + SUFFIX for prefix in prefixes(text))])
        for number, line in enumerate(text.splitlines(), 1):
            looks_like_a_directive = re.search(
                r"//\s*([A-Z][A-Z0-9_-]+\s*:|(?i:check[\w-]*\s*:)|CHECK)", line
            )
            if looks_like_a_directive and not re.search(rf"//\s*({known}):", line):
                mistyped.append(f"{path.relative_to(ROOT)}:{number}: {line.strip()}")
    assert mistyped == []
