"""`ng.view`, `ngraph view` and `WriteView`: what they write, and how it shows in a browser."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import zlib
from itertools import combinations, count
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from onnx_models import floats, ints, model, node
from paths import FIXTURES
from xdsl.pattern_rewriter import RewritePattern

import ngraph as ng
from ngraph.dialects import tensor_axes as axes
from ngraph.frontends import neon
from ngraph.runtime.inspection.profile import profiler, timing
from ngraph.runtime.inspection.profile.roofline import Roofline
from ngraph.tools import cli

pygraphviz = pytest.importorskip("pygraphviz", reason="a page needs the view extra")

MLP = str(FIXTURES / "mlp_v1.mlir")
TABS = ["Graph", "Fusion", "Memory", "Passes", "Profile"]
ODD_NAMES = {
    "</script><b>": "</script><b>",
    '<!--<script>"&amp;\\N\\': '<!--<script>"&amp;\\N\\',
    "$content\n層é": "$content\\n層é",
    "\ud800": "\\ud800",
}
"""Names that could break a page or a dot file, each with the text that should show for it."""


@pytest.fixture(autouse=True)
def with_a_known_roofline(monkeypatch):
    monkeypatch.setattr(profiler, "cpu_roofline", lambda threads: Roofline(1e11, {2**15: 1e11, 2**28: 1e10}))


@pytest.fixture
def page(tmp_path):
    return tmp_path / "page.html"


def content_of(path):
    """Return the JSON data that is embedded in a page."""
    return json.loads(re.search(r'application/json">(.*?)</script>', path.read_text(encoding="utf-8"))[1])


def viewed(source, path, inputs=None, **options):
    """Write a page, and return its data."""
    ng.view(source, path, inputs, seconds=0, **options)
    return content_of(path)


def titles(diagram):
    return [" ".join(box["lines"][0][1:]).strip() for box in diagram["boxes"]]


def edges(diagram, kind):
    """Return the edges of one kind, each as the first words of its ends' titles, without kernel numbers."""
    words = [re.split(r"_\d| ", title)[0] for title in titles(diagram)]
    return {(words[edge["tail"]], words[edge["head"]]) for edge in diagram["edges"] if edge["kind"] == kind}


def drawn_text(path):
    """Return the lines of text that Graphviz draws for a dot file."""
    picture = ElementTree.fromstring(pygraphviz.AGraph(str(path)).draw(format="svg:svg:core", prog="dot"))
    return [each.text for each in picture.findall(".//{*}text")]


def named(name, *arguments, **attributes):
    made = node(*arguments, **attributes)
    made.name = name
    return made


def interpreter():
    return ng.transformers.make_transformer_factory("reference")()


def two_layers(first="first"):
    nodes = [
        named(first, "MatMul", "x w", "h"),
        named("bend", "Relu", "h", "r"),
        named("last", "MatMul", "r v"),
    ]
    return model(nodes, {"x": ["batch", 32]}, {"w": floats(32, 64), "v": floats(64, 8)})


def failing_on_random_inputs():
    nodes = [named("far", "Add", "i ten", "j"), named("look", "Gather", "table j")]
    return model(nodes, {"i": ints(0)}, {"ten": ints(10), "table": floats(4)})


def training_step(transformer):
    x = ng.placeholder([ng.make_axis(8, "N"), ng.make_axis(32, "F")]).named("x")
    hidden = neon.Affine(neon.ConstantInit(0.1), nout=16, activation=neon.Tanh(), name="hidden")
    h = hidden(x)
    loss = ng.sum(h * ng.uniform(h, 0.5, 1), out_axes=())
    return transformer.computation([loss, neon.GradientDescentMomentum(0.1)(loss)], x)


def loop_with_a_branch(transformer):
    x, steps = ng.placeholder(ng.make_axis(name="L")), ng.placeholder((), np.int32)

    def step(state):
        return state[0] + 1, ng.cond(state[0] < 2, lambda: ng.exp(state[1]), lambda: ng.tanh(state[1]))

    _, y = ng.while_loop(lambda state: state[0] < steps, step, (ng.constant(0, (), np.int32), x))
    return transformer.computation(y, x, steps)


def with_odd_names(device):
    x = ng.placeholder([ng.make_axis(2, name) for name in ODD_NAMES])
    inputs = [ng.placeholder(x.axes).named(name) for name in ODD_NAMES]
    layers = [neon.Activation(neon.Tanh(), name=name) for name in ODD_NAMES]
    y = ng.sum(sum(layer(x) for layer, x in zip(layers, inputs, strict=True)), out_axes=())
    return ng.transformers.make_transformer_factory(device)().computation(y, *inputs)


def test_a_page_holds_every_view_of_a_model(page):
    x = floats(5, 32)
    content = viewed(two_layers(), page, x)
    compiled = ng.compile(two_layers())
    graph, fusion = content["graph"], content["fusion"]
    assert titles(graph) == ["input x", "MatMul first", "Relu bend", "MatMul last", "output y"]
    assert re.fullmatch(r"\w+:\?\w* \w+:64 f32", graph["boxes"][1]["lines"][1][1])
    assert edges(graph, "fused") == {("MatMul", "Relu")}
    rows = [[name for style, _, name in box["lines"] if style == "row"] for box in fusion["boxes"]]
    assert rows == [[], ["first", "bend"], ["last"]]
    assert [(edge["tail"], edge["head"]) for edge in fusion["edges"]] == [(0, 1), (1, 2)]

    compiled(x)
    (arena,) = content["memory"]["arenas"]
    assert (arena["bytes"], content["lengths"]) == (compiled.stats.arena_bytes, {"?batch": 5})
    assert [(each["bytes"], each["start"], each["end"]) for each in arena["buffers"]] == [(5 * 64 * 4, 0, 2)]

    texts = {p["name"]: zlib.decompress(base64.b64decode(p["text"])) for p in content["passes"] if p["text"]}
    assert b"axes.dot" in texts["input"] and b"kernels.launch" in texts["plan-arena"]
    assert "differentiate" not in texts and b"scf.for" in texts["kernels-to-loops"]
    assert content["profile"]["flops"] == 5 * (2 * 32 * 64 + 64 + 2 * 64 * 8)


@pytest.mark.on_devices
def test_a_training_step_shows_its_gradients_and_is_not_trained(transformer, page):
    step = training_step(transformer)
    before = [transformer.get_tensor_view_value(x) for x in transformer._state.memories]
    content = viewed(step, page)
    assert {"Affine hidden", "∇ Affine hidden", "update weight"} <= set(titles(content["graph"]))
    assert content["profile"]["flops"] > 2 * (2 * 8 * 32 * 16) and content["isRandom"]
    np.testing.assert_equal(
        [transformer.get_tensor_view_value(x) for x in transformer._state.memories], before
    )
    assert (content["fusion"] is None) == (content["memory"] is None) == (transformer.device == "reference")
    arenas = content["memory"]["arenas"] if content["memory"] else []
    for arena in arenas:
        for a, b in combinations(arena["buffers"], 2):
            is_apart = a["offset"] + a["bytes"] <= b["offset"] or b["offset"] + b["bytes"] <= a["offset"]
            assert is_apart or a["end"] <= b["start"] or b["end"] <= a["start"]


def test_loops_and_branches_are_framed(page):
    content = viewed(loop_with_a_branch(ng.transformers.make_transformer()), page, (floats(9), 1))
    graph, fusion = content["graph"], content["fusion"]
    assert [frame["title"] for frame in graph["frames"]] == ["while", "if", "then", "else"]
    assert edges(graph, "back") == {("end", "while")}
    for diagram in (graph, fusion):
        x, y, width, height = next(frame["at"] for frame in diagram["frames"] if frame["title"] == "else")
        boxes = zip(titles(diagram), (box["at"] for box in diagram["boxes"]), strict=True)
        (inside,) = (title for title, at in boxes if x < at[0] < x + width and y < at[1] < y + height)
        assert inside.startswith("tanh")
    assert edges(fusion, "plain") >= {("exp", "copy"), ("tanh", "copy")}
    assert edges(fusion, "back") >= {("copy", "exp"), ("copy", "tanh")}
    assert edges(fusion, "condition") >= {("less", "exp")} and ("exp", "tanh") not in edges(fusion, "plain")


def test_a_data_dependent_dimension_has_an_arena_of_its_own(page):
    nodes = [node("NonZero", "x", "at"), node("Cast", "at", "f", to=1), node("Exp", "f")]
    memory = viewed(model(nodes, {"x": [8]}), page, np.arange(8, dtype=np.float32))["memory"]
    assert list(memory["lengths"].values()) == [7]
    assert memory["arenas"][-1]["name"].startswith("arena after ?")


def test_a_model_that_fails_on_random_inputs_has_all_but_a_profile(page, capsys):
    content = viewed(failing_on_random_inputs(), page)
    assert content["profile"] is None and "Gather look" in titles(content["graph"]) and content["fusion"]
    assert "cannot be run on random inputs" in content["failure"][0] and "'look'" in content["failure"][1]
    assert "has no profile" in capsys.readouterr().err
    with pytest.raises(ng.NGraphError, match="'look'"):
        ng.view(failing_on_random_inputs(), page, ints(0))
    assert content_of(page) == content and list(page.parent.iterdir()) == [page]


def test_a_loop_that_never_ends_is_stopped(monkeypatch, page):
    monkeypatch.setattr(timing, "LOG_ENTRIES", 100)
    x = ng.placeholder(())
    endless = ng.while_loop(lambda y: ng.not_equal(y, 7), ng.negative, x)
    content = viewed(interpreter().computation(endless, x), page)
    assert "give it fewer steps" in content["failure"][1]


def test_a_model_that_has_no_program_until_a_call_needs_inputs(tmp_path):
    shapeless = model([node("Exp", "x")], {"x": None})
    path = tmp_path / "graph.dot"
    with pytest.raises(ng.NGraphError, match="'x' has no declared shape"):
        ng.view(shapeless, path)
    ng.view(shapeless, path, floats(2, 3), device="reference")
    assert "Exp y" in drawn_text(path)


def test_names_stay_text_in_dot(tmp_path):
    path = tmp_path / "graph.dot"
    ng.view(with_odd_names("reference"), path)
    text = drawn_text(path)
    for shown in ODD_NAMES.values():
        assert f"input {shown}" in text and f"Activation {shown}" in text


def test_the_command_takes_the_flags_of_a_run(tmp_path, page, capsys):
    given = tmp_path / "x.npy"
    np.save(given, floats(3, 20))
    flags = ["--seconds", "0", "--hardware", "45nm", "--device", "reference", "--input", f"x={given}"]
    assert cli.main(["view", MLP, "-o", str(page), *flags]) == 0
    content = content_of(page)
    assert (content["title"], content["device"], content["isRandom"]) == ("mlp_v1.mlir", "reference", False)
    assert (list(content["profile"]["hardware"]), list(content["lengths"].values())) == (["45nm"], [3])
    path = tmp_path / "graph.dot"
    assert cli.main(["view", MLP, "-o", str(path), "--shape", "x=4x20"]) == 0
    assert any(re.fullmatch(r"\w+:4 \w+:20 f32", line) for line in drawn_text(path))
    assert capsys.readouterr() == ("", "")  # Nothing ran on random inputs.


def test_the_pass_writes_each_computation_and_changes_no_result(tmp_path):
    def losses(*passes):
        ng.seed(0)
        transformer = interpreter()
        for each in passes:
            transformer.register_graph_pass(each)
        step = training_step(transformer)
        return [step(np.ones((8, 32)) / 32)[0] for _ in range(2)]

    plain = losses()
    paths = [tmp_path / "step.html", tmp_path / "step.dot"]
    assert losses(*(ng.passes.WriteView(path, seconds=0) for path in paths)) == plain
    assert content_of(paths[0])["profile"]["flops"] > 0
    transformer = interpreter()
    transformer.register_graph_pass(ng.passes.WriteView(paths[1]))
    for name in "ab":
        x = ng.placeholder(()).named(name)
        transformer.computation(x, x)
    firsts = [drawn_text(tmp_path / name)[0] for name in ("step.dot", "step.2.dot", "step.3.dot")]
    assert firsts == ["input x", "input a", "input b"] and len(list(tmp_path.iterdir())) == 4


def test_the_pass_shows_what_the_passes_before_it_left(tmp_path):
    class DropExp(RewritePattern):
        def match_and_rewrite(self, op, rewriter):
            if isinstance(op, axes.ElementwiseOp) and op.function == "exp":
                rewriter.replace(op, [], op.operands)

    transformer = interpreter()
    paths = [tmp_path / "old.dot", tmp_path / "new.dot"]
    for each in (ng.passes.WriteView(paths[0]), DropExp(), ng.passes.WriteView(paths[1])):
        transformer.register_graph_pass(each)
    x = ng.placeholder(())
    transformer.computation(ng.exp(x), x)
    assert [any(line.startswith("exp ") for line in drawn_text(path)) for path in paths] == [True, False]


ON_RANKS = """
import numpy as np, ngraph as ng
x = ng.placeholder(batch := ng.make_axis(6, "N"))
transformer = ng.transformers.make_transformer_factory("hetr", parallel=batch, device="reference")()
transformer.register_graph_pass(ng.passes.WriteView("sum.html"))
assert transformer.computation(ng.sum(x, out_axes=()), x)(np.ones(6)) == 6
"""


def test_each_rank_writes_its_own_share(tmp_path):
    if not (mpiexec := shutil.which("mpiexec", path=Path(sys.executable).parent)):
        pytest.skip("it needs the mpi extra")
    subprocess.run(
        [mpiexec, "-n", "2", sys.executable, "-c", ON_RANKS], cwd=tmp_path, check=True, timeout=200
    )
    for content in (content_of(tmp_path / name) for name in ("sum.html", "sum.rank1.html")):
        assert any(box["lines"][1][1] == "N:3 f32" for box in content["graph"]["boxes"])
        assert "Random inputs were not tried" in content["failure"][0]


def test_only_a_page_needs_the_extra(monkeypatch, tmp_path, page):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(ng.NGraphError, match=r"pip install pygraphviz"):
        ng.passes.WriteView(page)
    path = tmp_path / "graph.dot"
    ng.view(MLP, path, device="reference")
    assert path.read_text().startswith("digraph")


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("page.png", {}, "must end in .html or .dot"),
        (None, {}, "expected a path"),
        ("nowhere/page.html", {}, "there is no folder nowhere"),
        ("page.html", {"seconds": -1}, "seconds must be"),
        ("page.html", {"hardware": "3nm"}, "no hardware '3nm'"),
    ],
)
def test_mistakes_are_found_before_the_model_is_read(path, options, message):
    with pytest.raises(ng.NGraphError, match=message):
        ng.view("missing.onnx", path, **options)


class Browser:
    """Headless Chromium, driven over a pipe by its DevTools protocol."""

    FLAGS = (
        "--headless --remote-debugging-pipe --disable-gpu --disable-quic --no-first-run --disable-sync "
        "--disable-background-networking --disable-component-update"
    )
    TIMEOUT_SECONDS = 200

    def __init__(self, program, folder):
        flags = [*self.FLAGS.split(), f"--user-data-dir={folder}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        # Chromium reads commands from descriptor 3, and writes replies to descriptor 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", program, *flags]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._watchdog = threading.Timer(self.TIMEOUT_SECONDS, self._process.kill)
        self._watchdog.start()
        self._numbers = count(1)
        self._session = {}
        self._unread = b""
        self.events = []
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.send(f"{domain}.enable")
        self.send(
            "Network.emulateNetworkConditions",
            offline=True,
            latency=0,
            downloadThroughput=-1,
            uploadThroughput=-1,
        )
        self.send(
            "Emulation.setDeviceMetricsOverride", width=1440, height=900, deviceScaleFactor=1, mobile=False
        )

    def close(self):
        self._session = {}
        self.send("Browser.close")
        self._process.communicate()
        self._watchdog.cancel()

    def _receive(self):
        while b"\0" not in self._unread:
            chunk = self._process.stdout.read1()
            assert chunk, "Chromium has ended"
            self._unread += chunk
        text, _, self._unread = self._unread.partition(b"\0")
        self.events.append(json.loads(text))
        return self.events[-1]

    def send(self, method, **params):
        """Send a command, and wait for its result."""
        number = next(self._numbers)
        request = {"id": number, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._receive()).get("id") != number:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def seen(self, *methods):
        """Return the parameters of the events of some kinds, since the page was opened."""
        return [event["params"] for event in self.events if event.get("method") in methods]

    def errors(self):
        return self.seen("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")

    def open(self, path):
        self.events.clear()
        self.send("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self._receive()

    def run(self, script):
        reply = self.send("Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def each(self, selector, expression="x.textContent"):
        """Once the page is idle, evaluate an expression of `x` for each visible element that matches."""
        self.run("""(async () => {
            do await new Promise(requestAnimationFrame); while (document.querySelector("[aria-busy=true]"));
        })()""")
        found = f"[...document.querySelectorAll({json.dumps(selector)})].filter((x) => x.checkVisibility())"
        return self.run(f"{found}.map((x) => {expression})")

    def mouse(self, kind, x, y, **rest):
        self.send("Input.dispatchMouseEvent", type=f"mouse{kind}", x=x, y=y, **rest)

    def click(self, selector, text=""):
        """Click the first visible element that matches a selector and contains `text`."""
        position = next(i for i, each in enumerate(self.each(selector)) if text in each)
        box = self.each(selector, "x.getBoundingClientRect().toJSON()")[position]
        for kind in ("Pressed", "Released"):
            self.mouse(
                kind, box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, button="left", clickCount=1
            )

    def search(self, text):
        self.run("document.getElementById('search').select()")
        self.send("Input.insertText", text=text)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not (program := shutil.which("chromium")):
        pytest.skip("it needs chromium on PATH")
    started = Browser(program, tmp_path_factory.mktemp("chromium"))
    yield started
    started.close()


def texts_of_tabs(browser, page):
    """Open each tab and return its text, checking that the page logs no error and fetches no other file."""
    browser.open(page)
    texts = {}
    for tab in TABS:
        browser.click("nav button", tab)
        (texts[tab],) = browser.each("main > section")
        assert not re.search("NaN|undefined|null", texts[tab] + "".join(browser.each("aside")))
        assert browser.each("main b") == []
    assert browser.errors() == []
    assert {each["request"]["url"] for each in browser.seen("Network.requestWillBeSent")} == {page.as_uri()}
    return texts


def test_a_browser_shows_a_node_s_name_as_text_and_follows_it_across_the_tabs(browser, page):
    name = "</script><b>"
    ng.view(two_layers(name), page, seconds=0)
    texts = texts_of_tabs(browser, page)
    assert all(name in texts[tab] for tab in ("Graph", "Fusion", "Profile"))
    assert "arena: " in texts["Memory"] and "axes.dot" in texts["Passes"]
    browser.click("nav button", "Graph")
    browser.search(name)
    assert (browser.each("#found"), browser.each("aside h2")) == (["1 of 1"], [f"MatMul {name}"])
    for tab, text in [("Fusion", name), ("Profile", name), ("Memory", "256 B"), ("Passes", "kernels.launch")]:
        browser.click("nav button", tab)
        assert text in "".join(browser.each("main .chosen"))
    assert browser.errors() == []


def test_a_browser_shows_any_name_as_text(browser, page):
    ng.view(with_odd_names("cpu"), page, seconds=0)
    texts = texts_of_tabs(browser, page)
    assert all(shown in texts[tab] for shown in ODD_NAMES.values() for tab in ("Graph", "Fusion", "Profile"))


def test_a_browser_says_what_a_page_lacks(browser, page):
    ng.view(failing_on_random_inputs(), page, device="reference")
    texts = texts_of_tabs(browser, page)
    assert "cannot be run on random inputs" in texts["Profile"] and "reference device" in texts["Fusion"]
    ng.view(ng.transformers.make_transformer().computation(None), page, seconds=0)
    assert "needs no memory" in texts_of_tabs(browser, page)["Memory"]


def test_a_browser_pans_and_zooms(browser, page):
    ng.view(loop_with_a_branch(interpreter()), page, seconds=0)
    texts_of_tabs(browser, page)

    def first_box():
        return browser.each(".box", "x.getBoundingClientRect().toJSON()")[0]

    browser.click("nav button", "Graph")
    opening = first_box()
    for _ in range(3):
        browser.click(".zoom button", "+")
    zoomed = first_box()
    assert zoomed["width"] == pytest.approx(opening["width"] * 1.4**3, rel=0.01)
    for kind, y in [("Pressed", 400), ("Moved", 400), ("Moved", 350), ("Released", 350)]:
        browser.mouse(kind, 500, y, button="left", buttons=int(kind != "Released"))
    assert first_box()["y"] == pytest.approx(zoomed["y"] - 50, abs=1)
