"""The public interface, read off the code. The manual shows it, and test/public_interface.txt pins it.

python docs/generator/interface.py > test/public_interface.txt
"""

import argparse
import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from dataclasses import fields
from functools import cache, cached_property
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_type_hints, is_typeddict

import ngraph as ng
from ngraph.computations import Compiled, Computation
from ngraph.frontends import neon
from ngraph.frontends.neon.axes import SharedAxes
from ngraph.frontends.neon.binding import BoundComputation
from ngraph.frontends.onnx.backend import Prepared
from ngraph.runtime.devices import Stats
from ngraph.runtime.inspection.profile.hardware import Estimate
from ngraph.runtime.inspection.profile.report import KernelProfile, Profile
from ngraph.runtime.inspection.profile.roofline import Roofline
from ngraph.runtime.signature import TensorSpec
from ngraph.support.settings import cache_folder
from ngraph.tools import cli
from ngraph.tools.opt import NGraphOpt
from ngraph.transformers import Factory, Transformer
from ngraph.transforms import pipeline

MODULES: dict[str, list[type]] = {
    "ngraph": [TensorSpec, Stats, Computation, Profile, KernelProfile, Estimate, Roofline],
    "ngraph.transformers": [Factory, Transformer, Compiled],
    "ngraph.passes": [],
    "ngraph.frontends.neon": [BoundComputation, SharedAxes],
    "ngraph.frontends.onnx.backend": [],
    "ngraph.frontends.tensorflow": [],
    "ngraph.frontends.keras": [],
}
"""The public modules, each with the classes that it does not export but gives instances of."""
NOT_CONSTRUCTED = (ng.Executable, ng.Model, ng.Op, Prepared)
"""Exported classes that only ngraph makes instances of."""
PYTHONS_OWN = re.compile(r"__(init|repr|reduce|replace|setstate|setattr|delattr|getattr)__")


class Name(NamedTuple):
    kind: str
    """As in Sphinx: function, class, data, method, property or attribute."""
    name: str
    signature: str
    doc: str | None
    members: tuple["Name", ...] = ()
    bases: tuple[str, ...] = ()


def own_doc(thing: Any) -> str | None:
    """Neither a base's, nor the one that `dataclass` makes up."""
    doc = thing.__doc__
    if not doc or (inspect.isclass(thing) and doc.startswith(f"{thing.__name__}(")):
        return None
    return inspect.cleandoc(doc)


def signature(function: Any, is_method: bool = False) -> str:
    """Without annotations, which Python's versions print differently, and with `Unpack` spelled out."""
    parameters = []
    for parameter in list(inspect.signature(function).parameters.values())[is_method:]:
        if parameter.kind is parameter.VAR_KEYWORD and "Unpack" in str(parameter.annotation):
            (keywords,) = filter(is_typeddict, get_args(get_type_hints(function)[parameter.name]))
            parameters += [
                inspect.Parameter(name, parameter.KEYWORD_ONLY, default=None)
                for name in keywords.__annotations__
            ]
        else:
            parameters.append(parameter.replace(annotation=parameter.empty))
    return str(inspect.Signature(parameters))


def names(module: str) -> Iterator[Name]:
    for name in import_module(module).__all__:
        thing = getattr(import_module(module), name)
        if inspect.isclass(thing):
            yield _class(thing, thing not in NOT_CONSTRUCTED)
        elif inspect.ismodule(thing):
            assert thing.__name__ in MODULES, f"add {thing.__name__} to MODULES"
        elif callable(thing):
            yield Name("function", name, signature(thing), own_doc(thing))
        else:
            yield Name("data", name, "", own_doc(thing))


def given_classes(module: str) -> Iterator[Name]:
    return (_class(kind, is_constructed=False) for kind in MODULES[module])


@cache
def _exported_classes() -> list[type]:
    modules = map(import_module, MODULES)
    return [kind for m in modules for name in m.__all__ if inspect.isclass(kind := getattr(m, name))]


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("ngraph.")


def _class(kind: type, is_constructed: bool) -> Name:
    """An internal base's members are listed as the class's own."""
    bases = [b for b in kind.__mro__[1:-1] if b in _exported_classes() or not _is_ours(b)]
    inherited = {further for base in bases for further in base.__mro__}
    owners = [owner for owner in kind.__mro__ if _is_ours(owner) and owner not in inherited]
    members = {member.name: member for owner in reversed(owners) for member in _members(owner, kind)}
    nearest = [base.__name__ for base in bases if not any(base in other.__mro__[1:] for other in bases)]
    arguments = signature(kind.__init__, True) if inspect.isfunction(kind.__init__) else "()"
    return Name(
        "class",
        kind.__name__,
        arguments if is_constructed and not issubclass(kind, Exception) else "",
        own_doc(kind),
        tuple(members[name] for name in sorted(members) if re.match(r"[^_]|__\w+__$", name)),
        tuple(nearest),
    )


def _members(owner: type, kind: type) -> Iterator[Name]:
    yield from _attributes(owner)
    for name, member in vars(owner).items():
        doc = inspect.getdoc(getattr(kind, name, None))
        if isinstance(member, property | cached_property):
            yield Name("property", name, "", doc)
        elif inspect.isfunction(member) and name.startswith("__"):
            # A dataclass's own are compiled from strings.
            if not PYTHONS_OWN.match(name) and member.__code__.co_filename.endswith(".py"):
                arguments = signature(member, True) if name == "__call__" else ""
                yield Name("method", name, arguments, own_doc(member))
        elif inspect.isfunction(member) or isinstance(member, staticmethod | classmethod):
            yield Name("method", name, signature(getattr(owner, name), inspect.isfunction(member)), doc)


@cache
def _attributes(owner: type) -> list[Name]:
    """What the class's body or its methods assign. A string after the assignment describes it."""
    (tree,) = ast.parse(textwrap.dedent(inspect.getsource(owner))).body
    docs: dict[str, str | None] = {}
    for parent in ast.walk(tree):
        body = [*getattr(parent, "body", ()), None] if isinstance(parent, ast.stmt) else []
        for statement, following in pairwise(body):
            if isinstance(statement, ast.Assign | ast.AnnAssign):
                text = getattr(following, "value", None) if isinstance(following, ast.Expr) else None
                doc = inspect.cleandoc(text.value) if isinstance(text, ast.Constant) else None
                for name in _assigned(statement, in_class_body=parent is tree):
                    docs[name] = docs.get(name) or doc
    return [Name("attribute", name, "", doc) for name, doc in docs.items() if not name.startswith("_")]


def _assigned(statement: ast.Assign | ast.AnnAssign, in_class_body: bool) -> Iterator[str]:
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    for node in ast.walk(ast.Tuple(targets)):
        match node:
            case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                yield name
            case ast.Name(id=name, ctx=ast.Store()) if in_class_body:
                yield name


def options(kind: type) -> str:
    """Of a pass or an output format, as `ngraph-opt` takes them."""
    listed = " ".join(f"{field.name}={field.default}" for field in fields(kind) if field.repr)
    return f"{{{listed}}}" if listed else ""


def _flags(command: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from _flags(f"{command} {name}", inner)
        elif not isinstance(action, argparse._HelpAction):
            words = [command, ", ".join(action.option_strings) or action.dest.upper()]
            if action.option_strings and action.nargs != 0:
                words.append("VALUE..." if isinstance(action, argparse._AppendAction) else "VALUE")
                if action.required:
                    words.append("(required)")
                elif action.default:
                    words.append(f"= {action.default}".replace(str(cache_folder()), "CACHE"))
            yield " ".join(words)


def _variables() -> set[str]:
    folders = (path.parent for path in Path(__file__).parents[2].glob("*/__init__.py"))
    sources = (path.read_text(encoding="utf-8") for folder in folders for path in folder.rglob("*.py"))
    return {name for source in sources for name in re.findall(r'"(NGRAPH_[A-Z_]+)"', source)}


def _python_lines(prefix: str, listed: Iterator[Name] | tuple[Name, ...]) -> Iterator[str]:
    for each in listed:
        yield f"{prefix}{each.name}{each.signature}" + "".join(f" < {base}" for base in each.bases)
        yield from _python_lines(f"{prefix}{each.name}.", each.members)


def text() -> str:
    driver, opt = NGraphOpt("", []), argparse.ArgumentParser()
    driver.register_all_arguments(opt)
    sections = {
        **{module: [*_python_lines("", names(module))] for module in MODULES},
        "What those give": [line for module in MODULES for line in _python_lines("", given_classes(module))],
        "Flags": [
            *_flags("ngraph", cli._parser()),
            *_flags("ngraph-opt", opt),
            *_flags("NgraphArgparser", neon.NgraphArgparser()),
        ],
        "Output formats": [name + options(kind()) for name, kind in driver.available_targets.items()],
        "Passes": sorted(kind.name + options(kind) for kind in pipeline.ALL),
        "Groups to disable": sorted(pipeline.OPTIONAL),
        "Devices": sorted(ng.transformers.transformer_choices()),
        "Environment": sorted(_variables()),
    }
    return "\n".join("\n".join([f"# {title}", *lines, ""]) for title, lines in sections.items())


if __name__ == "__main__":
    print(text(), end="")
