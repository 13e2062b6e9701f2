"""Keeps the CPU's machine code in the disk cache by a model's architecture, whatever values its weights have.

Only the passes of the axes level look at weights. So the key is the IR that they leave, and a fine-tuned
model finds the code of its base. A `.kernels` entry has a line of JSON, and then the object files.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp

from ngraph.dialects.diagnostics import location_prefix
from ngraph.dialects.digest import ir_digest
from ngraph.dialects.walking import nested_ops
from ngraph.runtime.cpu.program_cache import PLAN_CLASSES, key_for, split_objects
from ngraph.runtime.cpu.records import from_record, to_record
from ngraph.runtime.cpu.runner import Function, Plan
from ngraph.runtime.devices import Options
from ngraph.support.cache.store import fetch_entry, store_entry
from ngraph.support.cache.versions import is_as_imported
from ngraph.support.hashing import digest_of_value
from ngraph.support.settings import Debug, debug


@dataclass(frozen=True)
class Stage:
    """A function that prepares some weights."""

    function: Function
    weights: list[str]
    """The keys of the weights that it reads."""
    results: dict[str, int]
    """The size of each weight that it makes, by key."""


@dataclass(frozen=True)
class Recipe:
    """All that is needed to run a program, beside its object files and the values of its weights."""

    plan: Plan
    stages: list[Stage]
    weights: list[str]
    """The keys of the weights that the main function takes."""


Code = tuple[Recipe, list[bytes]]


def cached_code(module: ModuleOp, variables: int, options: Options, generate: Callable[[], Code]) -> Code:
    """Return the code of a simplified module: from the disk cache, or else by `generate` and storing it."""
    # Error messages start with the ops' locations. What those share is the model's path, which may differ.
    locations = [location_prefix(op) for op in nested_ops(module)]
    path = os.path.commonprefix([location for location in locations if location])  # noqa: RUF071
    relative_locations = [location and (location[len(path) :],) for location in locations]
    key = key_for(digest_of_value((ir_digest(module), relative_locations, variables, bool(path))), options)

    if entry := fetch_entry(key, ".kernels"):
        record, objects = entry[:].split(b"\n", 1)
        old_path, recipe = from_record(record, [Recipe, Stage, *PLAN_CLASSES])
        debug(Debug.TIMES, lambda: "the code comes from the cache")
        return _relocated(recipe, old_path, path), split_objects(objects, recipe.plan)
    recipe, code = generate()
    if is_as_imported():
        store_entry(key, ".kernels", [to_record((path, recipe)), b"\n", *code])
    return recipe, code


def _relocated(recipe: Recipe, old_path: str, new_path: str) -> Recipe:
    """Return a recipe whose messages name another model's path."""
    plan = recipe.plan
    messages = [
        new_path + x[len(old_path) :] if x.startswith(old_path) else x for x in plan.function.messages
    ]
    tensors = {
        size: description.replace(f", from {old_path}", f", from {new_path}")
        for size, description in plan.sizes.tensors.items()
    }
    function = replace(plan.function, messages=messages)
    plan = replace(plan, function=function, sizes=replace(plan.sizes, tensors=tensors))
    stages = [replace(stage, function=replace(stage.function, messages=messages)) for stage in recipe.stages]
    return Recipe(plan, stages, recipe.weights)
