"""Finding each layer's weights in a file."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ngraph.frontends.keras.files import Saved
from ngraph.frontends.keras.roles import MEASURED, roles_of
from ngraph.frontends.keras.structure import Layer, Weight
from ngraph.frontends.positional import Invalid

_TELLING = ("bias", "gamma", "beta", "moving_mean", "moving_variance", "recurrent_kernel", "embeddings")
"""The roles that every version names alike."""


@dataclass(frozen=True)
class _Slot:
    layer: Layer
    role: str
    key: str
    is_trained: bool


class Loader:
    """It fills in `Layer.weights`. Those of an unknown layer are numbered, and include its parts'."""

    def __init__(self, saved: Saved, unknown: Iterable[Layer]) -> None:
        self._saved, self._store, self._unknown = saved, saved.store, set(unknown)
        self._taken: dict[str, Weight] = {}
        self._keys = set[str]()

    def load(self, model: Layer, wanted: set[Layer]) -> None:
        """It complains only of layers that are wanted."""
        if self._saved.is_archive:
            _Archive(self, wanted).visit(model, "", "", True)
            return
        for layer in model.parts.values():
            if not wanted.isdisjoint(layer.within()):
                group = f"model_weights/{layer.name}"
                paths = [f"{group}/{name}" for name in self._store.texts(group, "weight_names")]
                self._share_out(layer, layer.name, paths, True)

    def slots(self, layer: Layer, key: str, count: int, may_train: bool) -> list[_Slot]:
        """For its own weights, of which one that is not known has `count`."""
        roles = [*map(str, range(count))] if layer in self._unknown else roles_of(layer)
        return [_Slot(layer, role, f"{key}/{role}", may_train and role not in MEASURED) for role in roles]

    def fill(self, name: str, slots: Sequence[_Slot], paths: Sequence[str]) -> None:
        if len(slots) != len(paths):
            raise Invalid(
                f"the layer '{name}' has {len(slots)} weights, but the file has {len(paths)} for it"
            )
        for slot, path in zip(slots, paths, strict=True):
            if path not in self._store.arrays:
                raise Invalid(f"the weight '{path}' is missing")
            if path not in self._taken:
                values, key = self._store.arrays[path], slot.key
                while key in self._keys:
                    key += "'"
                self._keys.add(key)
                if self._is_flipped(slot):
                    values = np.flip(values, tuple(range(values.ndim - 2))).copy()
                self._taken[path] = Weight(key, values, slot.is_trained)
            slot.layer.weights.setdefault(slot.role, self._taken[path])

    def _is_flipped(self, slot: _Slot) -> bool:
        """Theano convolves where the others correlate."""
        is_filter = slot.role == "kernel" and slot.layer.kind.startswith("Conv")
        return is_filter and self._store.texts("", "backend") == ["theano"]

    # An .h5 file has one list for each outermost layer: all that is trained within it, and then the rest.

    def _share_out(self, layer: Layer, key: str, paths: Sequence[str], may_train: bool) -> None:
        """By name where the names add up, since the order depends on flags that were not always saved."""
        members = _members(layer, key, may_train)
        owners = {part.name: member.name for member, _, _ in members for part in member.within()}
        owners |= {member.name: member.name for member, _, _ in members}
        claimed = defaultdict[str, list[str]](list)
        for path in paths:
            scopes = reversed(path.split("/")[2:-1])
            only = members[0][0].name if len(members) == 1 else ""
            claimed[next((owners[scope] for scope in scopes if scope in owners), only)].append(path)
        counts = {part: len(claimed[member.name]) for member, _, _ in members for part in member.within()}
        shares = [(self._in_order(*each, counts), claimed[each[0].name]) for each in members]
        if not claimed[""] and all(len(slots) == len(own) for slots, own in shares):
            for slots, own in shares:
                self.fill(key, slots, own)
            return
        slots = self._in_order(layer, key, may_train, counts)
        for slot, path in zip(slots, paths, strict=False):
            role = re.sub(r"(_\d+)*(:\d+)?$", "", path.rpartition("/")[2])
            if (
                len(slots) == len(paths)
                and role in _TELLING
                and role != slot.role
                and not slot.role.isdigit()
            ):
                raise Invalid(
                    f"the weights of '{key}' are out of order: '{path}' is where {slot.key} belongs"
                )
        self.fill(key, slots, paths)

    def _in_order(self, layer: Layer, key: str, may_train: bool, counts: dict[Layer, int]) -> list[_Slot]:
        def slots(layer: Layer, key: str, may_train: bool) -> list[_Slot]:
            if layer in seen:
                return []
            seen.add(layer)
            may_train &= layer.flag("trainable", True)
            own = self.slots(layer, key, counts.get(layer, 0), may_train)
            return own + [
                s for role, part in layer.parts.items() for s in slots(part, f"{key}/{role}", may_train)
            ]

        seen = set[Layer]()
        return sorted(slots(layer, key, may_train), key=lambda slot: not slot.is_trained)


def _members(layer: Layer, key: str, may_train: bool) -> list[tuple[Layer, str, bool]]:
    """The layers within any models, each with its key and whether those models are trained."""
    found, pending = dict[Layer, tuple[Layer, str, bool]](), [(layer, key, may_train)]
    while pending:
        layer, key, may_train = member = pending.pop()
        if layer not in found:
            found[layer] = member
            may_train &= layer.flag("trainable", True)
            if _holds_models(layer):
                pending += [
                    (part, f"{key}/{role}", may_train) for role, part in reversed(layer.parts.items())
                ]
    return [member for layer, member in found.items() if not _holds_models(layer)]


def _holds_models(layer: Layer) -> bool:
    return any(part.is_model for part in layer.within())


class _Archive:
    """A .keras file has a group for each layer where it is first met, named after its attribute or class."""

    def __init__(self, loader: Loader, wanted: set[Layer]) -> None:
        self._loader, self._wanted, self._store = loader, wanted, loader._store
        self._met: dict[tuple[str, str], Layer] = {}
        self._visited = set[Layer]()

    def visit(self, layer: Layer, group: str, key: str, may_train: bool) -> None:
        if layer in self._visited:
            return
        self._visited.add(layer)
        may_train &= layer.flag("trainable", True)
        paths = self._own(group, layer in self._loader._unknown)
        slots = self._loader.slots(layer, key, len(paths), may_train)
        if layer in self._wanted or len(slots) == len(paths):
            self._loader.fill(key or layer.name, slots, paths)
        if layer.is_model or layer.kind == "StackedRNNCells":
            self._visit_list(layer, group, key, may_train)
            return
        for role, part in layer.parts.items():
            inner = next(
                (g for g in (f"{group}{role}/", f"{group}_{role}/") if self._has(g)), f"{group}{role}/"
            )
            self.visit(part, inner, f"{key}/{role}", may_train)

    def _has(self, group: str) -> bool:
        return group[:-1] in self._store.groups or f"{group}vars" in self._store.groups

    def _own(self, group: str, with_parts: bool) -> list[str]:
        paths: list[str] = []
        while (path := f"{group}vars/{len(paths)}") in self._store.arrays:
            paths.append(path)
        if with_parts:
            inner = (path for path in self._store.arrays if path.startswith(group) and path not in paths)
            paths += sorted(inner, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(9), path))
        return paths

    def _visit_list(self, owner: Layer, group: str, key: str, may_train: bool) -> None:
        lists = ("layers", "_layer_checkpoint_dependencies", "_self_tracked_trackables", "cells")
        group += next((name for name in lists if self._has(f"{group}{name}/")), lists[0])
        parts = {role: part for role, part in owner.parts.items() if not part.kind.startswith("ops.")}
        counts, left = Counter[str](), Counter(_snake_case(part) for part in parts.values())

        def group_of(name: str, number: int) -> str:
            return f"{group}/{name}{f'_{number}' if number else ''}/"

        for role, part in parts.items():
            name, twin = _snake_case(part), self._met.setdefault((part.name, part.class_name), part)
            left[name] -= 1
            # A layer that was met before has no group. Keras 3 skips its number, and Keras 2 does not.
            skips = self._loader._saved.version[0] == 3
            is_shared = twin in self._visited and (
                twin is part or not self._has(group_of(name, counts[name] + (0 if skips else left[name])))
            )
            if is_shared:
                for own, other in zip(part.within(), twin.within(), strict=False):
                    own.weights.update(other.weights)
            else:
                self.visit(part, group_of(name, counts[name]), f"{key}/{role}".lstrip("/"), may_train)
            counts[name] += skips or not is_shared


def _snake_case(layer: Layer) -> str:
    name = re.sub(r"\W", "", layer.class_name.rpartition(">")[2])
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower()
