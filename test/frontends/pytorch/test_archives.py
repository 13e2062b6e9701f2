"""Files from `torch.export.save`, and programs that the user has exported."""

import io
import pickle
import zipfile

import numpy as np
import pytest

import ngraph as ng

torch = pytest.importorskip("torch", reason="needs torch; `make test-torch` runs it")
nn = torch.nn
F = nn.functional

from torch_checks import Function  # noqa: E402

Dim = torch.export.Dim


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 4)
        self.second = nn.Linear(4, 4)
        self.second.weight = self.first.weight
        self.norm = nn.BatchNorm1d(4)
        self.offset = torch.arange(4.0)

    def forward(self, x, extra, scale=1):
        if extra["pairs"].shape[0] % 2 == 0:
            x = x + self.offset
        return {"y": self.norm(self.second(self.first(x))) * scale, "more": (None, extra["pairs"].sum())}


@pytest.fixture
def saved(tmp_path):
    """Return a network, and the path of its export."""
    network = Network().eval()
    shapes = ({0: Dim("batch", max=10)}, {"pairs": {0: Dim.AUTO}}, None)
    program = torch.export.export(
        network, (torch.ones(5, 4), {"pairs": torch.ones(6)}), {"scale": 3}, dynamic_shapes=shapes
    )
    torch.export.save(program, tmp_path / "network.pt2")
    return network, tmp_path / "network.pt2"


def test_a_file_runs_within_its_guards_and_has_the_modules_weights(saved):
    network, path = saved
    model = ng.load(path)
    assert [spec.name for spec in (*model.inputs, *model.outputs)] == ["x", "extra_pairs", "y", "more_1"]
    torch.testing.assert_close(
        {name: torch.from_numpy(x) for name, x in model.state_dict().items()}, network.state_dict()
    )
    executable = ng.compile(path)
    for rows in (1, 10):
        x = torch.randn(rows, 4)
        np.testing.assert_allclose(
            executable(x, torch.ones(4))[0], network(x, {"pairs": x[0]}, 3)["y"].detach(), atol=1e-5
        )
    for rows, pairs in ((11, 4), (3, 5)):
        with pytest.raises(ng.NGraphError, match="it was traced for inputs where"):
            executable(torch.ones(rows, 4), torch.ones(pairs))
    (y, _) = model(np.ones((2, 4), np.float32), np.ones(2, np.float32), trainable=True)
    assert len(y.variables()) == len(list(network.parameters()))


def test_a_program_in_training_mode_updates_its_statistics():
    norm = nn.BatchNorm1d(3)
    program = torch.export.export(norm, (torch.randn(4, 3),))
    executable = ng.compile(program)
    x = torch.randn(4, 3)
    np.testing.assert_allclose(executable(x)[0], norm(x).detach(), atol=1e-5)
    assert [values.tolist() for values in executable._variables] != []
    torch.testing.assert_close(program.module()(x), norm(x))  # The user's program is still whole.


def test_a_derived_dimension():
    half = Dim("half")
    program = torch.export.export(
        Function(lambda x: x.view(-1, 2).sum(1)), (torch.ones(6),), dynamic_shapes=(({0: 2 * half},),)
    )
    assert ng.compile(program)(np.arange(8.0))[0].tolist() == [1, 5, 9, 13]


class Payload:
    """An object that makes a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def edited(path, change):
    """Return a file's bytes, with each member passed through `change(name, data)`."""
    result = io.BytesIO()
    with zipfile.ZipFile(path) as original, zipfile.ZipFile(result, "w") as copy:
        for name in original.namelist():
            copy.writestr(name, change(name, original.read(name)))
    return result.getvalue()


def test_pickled_sample_inputs_are_never_read(saved, tmp_path):
    payload = pickle.dumps(Payload(tmp_path / "ran"))
    assert ng.load(edited(saved[1], lambda name, data: payload if "sample_inputs" in name else data)).inputs
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"use_pickle": false', '"use_pickle": true', "a pickled object"),
        ("Symbol('s", "CODE and Symbol('s", "the expr_str"),
        ("Symbol('s", 'Add(\\"CODE\\") and Symbol(\'s', "the expr_str"),
        ("torch.ops.aten.mul.Tensor", "torch.save", "the target"),
        ('"name": "other"', '"name": "x=CODE,other"', "the name"),
        ("% 2) == 0", "% 2) == CODE", "a shape guard holds"),
    ],
)
def test_code_in_a_file_is_refused_and_not_run(saved, tmp_path, old, new, cause):
    new = new.replace("CODE", f"open('{tmp_path / 'ran'}', 'w')")
    data = edited(saved[1], lambda name, data: data.replace(old.encode(), new.encode()))
    with pytest.raises(ng.NGraphError, match=cause):
        ng.load(data)
    assert not (tmp_path / "ran").exists()


def test_a_damaged_file_and_a_checkpoint_are_explained(saved, tmp_path):
    network, path = saved
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(ng.NGraphError, match=r"network\.pt2 is damaged"):
        ng.load(path)
    torch.save(network.state_dict(), tmp_path / "weights.pt")
    with pytest.raises(ng.NGraphError, match="a PyTorch checkpoint or TorchScript"):
        ng.load(tmp_path / "weights.pt")
