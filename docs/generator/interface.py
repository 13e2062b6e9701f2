"""The public interface, read off the code. The manual shows it, and test/public_interface.txt pins it.

python docs/generator/interface.py > test/public_interface.txt
"""

import argparse
import ast
import inspect
import os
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
from ngraph.quantizing.report import QuantizationReport
from ngraph.runtime.devices import Stats
from ngraph.runtime.inspection.profile.hardware import Estimate
from ngraph.runtime.inspection.profile.report import KernelProfile, Profile
from ngraph.runtime.inspection.profile.roofline import Roofline
from ngraph.runtime.results import Results
from ngraph.runtime.signature import TensorSpec
from ngraph.support.settings import cache_folder
from ngraph.tools import cli
from ngraph.tools.opt import NGraphOpt
from ngraph.transformers import Factory, Transformer
from ngraph.transforms import pipeline

MODULES: dict[str, list[type]] = {
    "ngraph": [
        TensorSpec,
        Results,
        Stats,
        Computation,
        Profile,
        KernelProfile,
        Estimate,
        Roofline,
        QuantizationReport,
    ],
    "ngraph.transformers": [Factory, Transformer, Compiled],
    "ngraph.passes": [],
    "ngraph.frontends.neon": [BoundComputation, SharedAxes],
    "ngraph.frontends.onnx": [],
    "ngraph.frontends.onnx.backend": [],
    "ngraph.frontends.onnx.runtime": [],
    "ngraph.frontends.tensorflow": [],
    "ngraph.frontends.keras": [],
}
"""The public modules, each with the classes that it does not export but returns instances of."""
NOT_CONSTRUCTED = (ng.Executable, ng.Model, ng.Op, Prepared)
"""Exported classes that only ngraph makes instances of."""
PLUMBING = re.compile(r"__(init|repr|reduce|replace|setstate|setattr|delattr|getattr)__")
"""Special methods that are Python's plumbing, and no part of the interface."""


class Name(NamedTuple):
    """One public name, or one member of a public class."""

    kind: str
    """The name's kind in Sphinx: function, class, data, method, property or attribute."""
    name: str
    signature: str
    doc: str | None
    members: tuple["Name", ...] = ()
    bases: tuple[str, ...] = ()


def own_doc(thing: Any) -> str | None:
    """Return a docstring, or None if there is only a base's or the one that `dataclass` makes up."""
    doc = thing.__doc__
    if not doc or (inspect.isclass(thing) and doc.startswith(f"{thing.__name__}(")):
        return None
    return inspect.cleandoc(doc)


def signature(function: Any, is_method: bool = False) -> str:
    """Return a signature with `Unpack` spelled out, and no annotations, which vary between versions."""
    declared = list(inspect.signature(function).parameters.values())
    if is_method:
        del declared[0]
    parameters = []
    for parameter in declared:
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
    """Yield the names that a public module exports."""
    for name in import_module(module).__all__:
        thing = getattr(import_module(module), name)
        if inspect.isclass(thing):
            yield _describe_class(thing, is_constructed=thing not in NOT_CONSTRUCTED)
        elif inspect.ismodule(thing):
            assert thing.__name__ in MODULES, f"add {thing.__name__} to MODULES"
        elif callable(thing):
            yield Name("function", name, signature(thing), own_doc(thing))
        else:
            yield Name("data", name, "", own_doc(thing))


def given_classes(module: str) -> Iterator[Name]:
    """Yield the classes that a public module returns instances of, but does not export."""
    return (_describe_class(kind, is_constructed=False) for kind in MODULES[module])


@cache
def _exported_classes() -> list[type]:
    exported = []
    for module in map(import_module, MODULES):
        exported += [getattr(module, name) for name in module.__all__]
    return [thing for thing in exported if inspect.isclass(thing)]


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("ngraph.")


def _describe_class(kind: type, is_constructed: bool) -> Name:
    """Describe a class. The members of its internal bases are listed as its own."""
    public_bases = [base for base in kind.__mro__[1:-1] if base in _exported_classes() or not _is_ours(base)]
    described_elsewhere = {ancestor for base in public_bases for ancestor in base.__mro__}
    members = {}
    for owner in reversed(kind.__mro__):
        if _is_ours(owner) and owner not in described_elsewhere:
            members.update({member.name: member for member in _members(owner, kind)})
    public_members = tuple(members[name] for name in sorted(members) if re.match(r"[^_]|__\w+__$", name))

    indirect_bases = {ancestor for base in public_bases for ancestor in base.__mro__[1:]}
    direct_bases = tuple(base.__name__ for base in public_bases if base not in indirect_bases)

    if not is_constructed or issubclass(kind, Exception):
        arguments = ""
    elif inspect.isfunction(kind.__init__):
        arguments = signature(kind.__init__, is_method=True)
    else:
        arguments = "()"
    return Name("class", kind.__name__, arguments, own_doc(kind), public_members, direct_bases)


def _members(owner: type, kind: type) -> Iterator[Name]:
    """Yield the members that `owner` defines, where `owner` is the class `kind` or one of its bases."""
    yield from _attributes(owner)
    for name, member in vars(owner).items():
        doc = inspect.getdoc(getattr(kind, name, None))
        if isinstance(member, property | cached_property):
            yield Name("property", name, "", doc)
        elif inspect.isfunction(member) and name.startswith("__"):
            # The methods that `dataclass` generates are compiled from strings, and so have no file.
            if not PLUMBING.match(name) and member.__code__.co_filename.endswith(".py"):
                arguments = signature(member, is_method=True) if name == "__call__" else ""
                yield Name("method", name, arguments, own_doc(member))
        elif inspect.isfunction(member) or isinstance(member, staticmethod | classmethod):
            arguments = signature(getattr(owner, name), is_method=inspect.isfunction(member))
            yield Name("method", name, arguments, doc)


@cache
def _attributes(owner: type) -> list[Name]:
    """Return the public attributes that a class's body or methods assign, with their docstrings."""
    (tree,) = ast.parse(textwrap.dedent(inspect.getsource(owner))).body
    docs: dict[str, str | None] = {}
    for parent in ast.walk(tree):
        if not isinstance(parent, ast.stmt):
            continue
        for statement, following in pairwise([*getattr(parent, "body", ()), None]):
            if isinstance(statement, ast.Assign | ast.AnnAssign):
                for name in _assigned_names(statement, in_class_body=parent is tree):
                    docs[name] = docs.get(name) or _as_docstring(following)
    return [Name("attribute", name, "", doc) for name, doc in docs.items() if not name.startswith("_")]


def _as_docstring(statement: ast.stmt | None) -> str | None:
    """Return the text of a statement that is a bare string, or None for any other."""
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
        return inspect.cleandoc(statement.value.value)
    return None


def _assigned_names(statement: ast.Assign | ast.AnnAssign, in_class_body: bool) -> Iterator[str]:
    """Yield the attributes that a statement assigns: `self.x`, or a bare `x` in a class's body."""
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    for node in ast.walk(ast.Tuple(targets)):
        match node:
            case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                yield name
            case ast.Name(id=name, ctx=ast.Store()) if in_class_body:
                yield name


def options(kind: type) -> str:
    """Return the options of a pass or an output format with their defaults, as `ngraph-opt` takes them."""
    listed = " ".join(f"{field.name}={field.default}" for field in fields(kind) if field.repr)
    return f"{{{listed}}}" if listed else ""


def _flags(command: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    """Yield a line for each argument of a command, and of each of its subcommands."""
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
                    words.append(f"= {action.default}".replace(f"{cache_folder()}{os.sep}", "CACHE/"))
            yield " ".join(words)


def _environment_variables() -> set[str]:
    """Return every `NGRAPH_` name that the source quotes."""
    found = set()
    for package in Path(__file__).parents[2].glob("*/__init__.py"):
        for path in package.parent.rglob("*.py"):
            found.update(re.findall(r'"(NGRAPH_[A-Z_]+)"', path.read_text(encoding="utf-8")))
    return found


def _python_lines(prefix: str, listed: Iterator[Name] | tuple[Name, ...]) -> Iterator[str]:
    """Yield a line for each name, and then for each of its members."""
    for each in listed:
        yield f"{prefix}{each.name}{each.signature}" + "".join(f" < {base}" for base in each.bases)
        yield from _python_lines(f"{prefix}{each.name}.", each.members)


def text() -> str:
    """Return the whole interface, as test/public_interface.txt holds it."""
    driver = NGraphOpt("", [])
    opt = argparse.ArgumentParser()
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
        "Environment": sorted(_environment_variables()),
    }
    return "\n".join("\n".join([f"# {title}", *lines, ""]) for title, lines in sections.items())


if __name__ == "__main__":
    print(text(), end="")
