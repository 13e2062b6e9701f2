"""The C API, from C under AddressSanitizer, and from Go."""

import gzip
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from paths import DATA, HELPERS, ROOT

import ngraph as ng
from ngraph.c_api import flags, functions

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

EXAMPLES = ROOT / "examples" / "c_api"
STRICT = ["-Wall", "-Wextra", "-Werror", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def built(source, program, *options):
    subprocess.run(["cc", *options, *source, *flags.compiler_flags(False), "-o", program], check=True)
    return program


def run(*command, **settings):
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | settings)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def test_the_header_the_table_and_the_functions_agree():
    folder = ROOT / "ngraph" / "c_api"
    names = [function.__name__.rstrip("_") for function in functions.FUNCTIONS]
    assert re.findall(r"^  F\((\w+),", (folder / "ngraph.c").read_text(), re.MULTILINE) == names
    assert re.findall(r"^int ngraph_(\w+)\(", (folder / "ngraph.h").read_text(), re.MULTILINE) == names


def test_every_function_and_its_errors(tmp_path):
    program = built([HELPERS / "c_api_checks.c"], tmp_path / "checks", *STRICT)
    assert run(program, tmp_path) == "all checks passed\n"
    np.testing.assert_array_equal(ng.compile(tmp_path / "double.ngraph")([1, 2])[0], [2, 4])
    np.testing.assert_array_equal(ng.load(tmp_path / "step.ngraph")._runtime_model.variables[0], [4, 17, 109])


def test_the_manuals_program(tmp_path):
    source = re.search(r"```c\n(.*?)```", (ROOT / "docs" / "c-api.md").read_text(), re.DOTALL)[1]
    (tmp_path / "square.c").write_text(source)
    assert run(built([tmp_path / "square.c"], tmp_path / "square", "-pedantic", "-Werror")) == "1 4 9\n"


def test_without_python_every_call_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(flags, "python_library", lambda: tmp_path / "absent.so")
    source = tmp_path / "main.c"
    source.write_text(
        "#include <ngraph.h>\n#include <stdio.h>\n"
        "int main(void) { int code = ngraph_release(0); puts(ngraph_last_error());"
        "return code != NGRAPH_NO_COMPILER; }"
    )
    assert "cannot load Python" in run(built([source], tmp_path / "main"))


@pytest.mark.skipif(not (DATA / "mnist").exists(), reason="needs the MNIST subset")
def test_the_c_example_learns_mnist(tmp_path):
    for packed in (DATA / "mnist").glob("*.gz"):
        (tmp_path / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
    output = run(
        built([EXAMPLES / "train.c"], tmp_path / "train", *STRICT), tmp_path, tmp_path / "net.ngraph"
    )
    assert float(re.search(r"accuracy: (.*)%", output)[1]) > 90

    images = np.fromfile(tmp_path / "t10k-images-idx3-ubyte", np.uint8, offset=16).reshape(-1, 784)
    labels = np.fromfile(tmp_path / "t10k-labels-idx1-ubyte", np.uint8, offset=8)
    assert (ng.compile(tmp_path / "net.ngraph")(images)[0] == labels).mean() > 0.9


@pytest.mark.skipif(not shutil.which("go"), reason="needs Go")
def test_the_go_example_learns_exclusive_or(tmp_path):
    built([], tmp_path / "libngraph.so", "-shared", "-fPIC")
    (include,) = flags.compiler_flags(header_only=True)
    link = f"-L{tmp_path} -Wl,-rpath,{tmp_path} -lngraph"
    output = run("go", "run", EXAMPLES / "xor.go", CGO_CFLAGS=include, CGO_LDFLAGS=link, CGO_ENABLED="1")
    np.testing.assert_allclose(np.float32(output.strip("[]\n").split()), [0, 1, 1, 0], atol=0.05)
