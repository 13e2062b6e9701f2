"""Matching the arrays in a Keras file to the layers that own them.

An .h5 file has a list of arrays for each outermost layer, in the order of its `weight_names` attribute:

    model_weights/my_dense/my_dense/kernel:0

A .keras file has a group for every layer, named after its class or the attribute that holds it:

    layers/dense_1/vars/0
    layers/lstm/cell/vars/0
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace

import numpy as np

from ngraph.frontends.keras.files import KerasFile
from ngraph.frontends.keras.structure import Layer, Weight
from ngraph.frontends.keras.weight_roles import STATISTICS, weight_roles
from ngraph.frontends.positional import Invalid

_STABLE_ROLES = ("bias", "gamma", "beta", "moving_mean", "moving_variance", "recurrent_kernel", "embeddings")
"""The roles that every version of Keras names alike in an .h5 file."""
_LIST_ATTRIBUTES = ("layers", "_layer_checkpoint_dependencies", "_self_tracked_trackables", "cells")
"""The names that versions of Keras give the group of a model's layers, or a stack's cells, in an archive."""


def load_weights(file: KerasFile, model: Layer, needed: Set[Layer], opaque: Set[Layer]) -> None:
    """Fill in `Layer.weights` throughout a model.

    A wrong number of arrays is an error only in the `needed` layers. The `opaque` layers are of classes whose
    weights are not known here. Each takes all the arrays stored within it, as roles "0", "1" and so on.
    """
    loader = _ArchiveLoader if file.is_archive else _H5Loader
    loader(file, needed, opaque).load(model)


@dataclass(frozen=True)
class _Place:
    """A layer at one place in the model's tree."""

    layer: Layer
    key: str
    """The prefix of the keys of the layer's weights."""
    are_owners_trainable: bool = True

    @property
    def is_trainable(self) -> bool:
        """Whether neither the layer nor any layer around it is frozen."""
        return self.layer.flag("trainable", True) and self.are_owners_trainable

    def sublayers(self) -> list[_Place]:
        return [
            _Place(sublayer, f"{self.key}/{name}", self.is_trainable)
            for name, sublayer in self.layer.sublayers.items()
        ]


@dataclass(frozen=True)
class _Slot:
    """One weight that a layer expects, before an array has been matched to it."""

    layer: Layer
    role: str
    key: str
    is_trained: bool


class _Loader:
    """The base of the two formats' loaders, which lists a layer's slots and fills them with arrays."""

    def __init__(self, file: KerasFile, needed: Set[Layer], opaque: Set[Layer]) -> None:
        self._file = file
        self._store = file.store
        self._needed = needed
        self._opaque = opaque
        self._weights_by_path: dict[str, Weight] = {}
        self._used_keys = set[str]()

    def _own_slots(self, place: _Place, array_count: int) -> list[_Slot]:
        """Return the slots of a layer's own weights. An opaque layer gets `array_count` of them."""
        layer = place.layer
        is_trainable = place.is_trainable
        roles = [str(i) for i in range(array_count)] if layer in self._opaque else weight_roles(layer)
        return [
            _Slot(layer, role, f"{place.key}/{role}", is_trainable and role not in STATISTICS)
            for role in roles
        ]

    def _fill(self, layer_name: str, slots: Sequence[_Slot], paths: Sequence[str]) -> None:
        """Give each slot the array at the corresponding path."""
        if len(slots) != len(paths):
            raise Invalid(
                f"the layer '{layer_name}' has {len(slots)} weights, but the file has {len(paths)} for it"
            )
        for slot, path in zip(slots, paths, strict=True):
            if path not in self._store.arrays:
                raise Invalid(f"the weight '{path}' is missing")
            if path not in self._weights_by_path:
                self._weights_by_path[path] = self._make_weight(slot, path)
            # A shared layer may come up again, and then keeps the weights that it got first.
            slot.layer.weights.setdefault(slot.role, self._weights_by_path[path])

    def _make_weight(self, slot: _Slot, path: str) -> Weight:
        """Return the array at a path as a weight. Primes are added to a key that is taken."""
        key = slot.key
        while key in self._used_keys:
            key += "'"
        self._used_keys.add(key)
        values = self._store.arrays[path]
        # Theano computes true convolutions where other back ends correlate, so its filters are mirrored.
        is_filter = slot.role == "kernel" and slot.layer.builtin_class.startswith("Conv")
        if is_filter and self._store.texts("", "backend") == ["theano"]:
            spatial_axes = tuple(range(values.ndim - 2))
            values = np.flip(values, spatial_axes).copy()
        return Weight(key, values, slot.is_trained)


class _H5Loader(_Loader):
    """The loader for an .h5 file, which has one list of arrays for each outermost layer.

    The list has all the trained weights within that layer, and then the others. That order depends on
    `trainable` flags, which Keras did not always save. So the list of an inner model is first divided among
    its member layers by the names in the arrays' paths, and its order is trusted only if that fails.
    """

    def load(self, model: Layer) -> None:
        for layer in model.sublayers.values():
            if self._needed.isdisjoint(layer.walk()):
                continue
            group = f"model_weights/{layer.name}"
            paths = [f"{group}/{name}" for name in self._store.texts(group, "weight_names")]
            self._load_outermost(_Place(layer, layer.name), paths)

    def _load_outermost(self, place: _Place, paths: Sequence[str]) -> None:
        """Distribute the arrays of an outermost layer's list over that layer and those within it."""
        members = _member_layers(place)
        paths_by_member = _group_by_member(paths, [member.layer for member in members])
        # Only an opaque layer uses its count, to claim all the arrays of the member that it belongs to.
        array_counts: dict[Layer, int] = {}
        for member in members:
            for layer in member.layer.walk():
                array_counts[layer] = len(paths_by_member[member.layer.name])

        shares = [
            (self._slots_in_order(member, array_counts), paths_by_member[member.layer.name])
            for member in members
        ]
        has_unclaimed_paths = bool(paths_by_member[""])
        if not has_unclaimed_paths and all(len(slots) == len(own_paths) for slots, own_paths in shares):
            for slots, own_paths in shares:
                self._fill(place.key, slots, own_paths)
            return

        slots = self._slots_in_order(place, array_counts)
        if len(slots) == len(paths):
            _check_order(place.key, slots, paths)
        self._fill(place.key, slots, paths)

    def _slots_in_order(self, outer: _Place, array_counts: Mapping[Layer, int]) -> list[_Slot]:
        """Return the slots of a layer and all within it, in the file's order: the trained ones first."""
        slots: list[_Slot] = []
        seen = set[Layer]()
        stack = [outer]
        while stack:
            place = stack.pop()
            if place.layer not in seen:
                seen.add(place.layer)
                slots += self._own_slots(place, array_counts.get(place.layer, 0))
                stack += reversed(place.sublayers())
        return [slot for slot in slots if slot.is_trained] + [slot for slot in slots if not slot.is_trained]


def _member_layers(outer: _Place) -> list[_Place]:
    """Return the layers that remain once every model in a layer, and every wrapper of one, is opened up."""
    members = []
    seen = set[Layer]()
    stack = [outer]
    while stack:
        place = stack.pop()
        if place.layer in seen:
            continue
        seen.add(place.layer)
        if any(layer.is_model for layer in place.layer.walk()):
            stack += reversed(place.sublayers())
        else:
            members.append(place)
    return members


def _group_by_member(paths: Sequence[str], members: Sequence[Layer]) -> defaultdict[str, list[str]]:
    """Group the arrays' paths by the name of the member that each mentions last.

    A path that mentions no member goes to the only one, or else under the empty name.
    """
    owners = {layer.name: member.name for member in members for layer in member.walk()}
    owners |= {member.name: member.name for member in members}
    default_owner = members[0].name if len(members) == 1 else ""
    paths_by_member = defaultdict[str, list[str]](list)
    for path in paths:
        # The name scopes lie between `model_weights/<outermost layer>` and the weight's own name.
        scopes = path.split("/")[2:-1]
        mentioned = [owners[scope] for scope in scopes if scope in owners]
        paths_by_member[mentioned[-1] if mentioned else default_owner].append(path)
    return paths_by_member


def _check_order(layer_name: str, slots: Sequence[_Slot], paths: Sequence[str]) -> None:
    """Refuse to match arrays to slots by position if the name of an array contradicts its slot's role."""
    for slot, path in zip(slots, paths, strict=True):
        # TensorFlow adds suffixes to a name, as in `bias_1:0`.
        stored_role = re.sub(r"(_\d+)*(:\d+)?$", "", path.rpartition("/")[2])
        # An opaque layer's roles are only numbers, which no name can contradict.
        is_opaque = slot.role.isdigit()
        if stored_role in _STABLE_ROLES and stored_role != slot.role and not is_opaque:
            raise Invalid(
                f"the weights of '{layer_name}' are out of order: '{path}' is where {slot.key} belongs"
            )


class _ArchiveLoader(_Loader):
    """The loader for a .keras file, which has a group for each layer at the place where Keras first met it.

    A group's path is held with a final slash, so that the root is the empty string.
    """

    def __init__(self, file: KerasFile, needed: Set[Layer], opaque: Set[Layer]) -> None:
        super().__init__(file, needed, opaque)
        self._visited = set[Layer]()
        self._first_by_name: dict[tuple[str, str], Layer] = {}
        """The first layer of each name and class. A config may spell a shared layer out more than once."""

    def load(self, model: Layer) -> None:
        self._visit(_Place(model, ""), "")

    def _visit(self, place: _Place, group: str) -> None:
        """Load the weights of a layer, and of all within it, from a group."""
        layer = place.layer
        if layer in self._visited:
            return
        self._visited.add(layer)
        paths = self._array_paths(layer, group)
        slots = self._own_slots(place, len(paths))
        # A layer that the outputs do not need is filled only if its arrays fit, and is never an error.
        if layer in self._needed or len(slots) == len(paths):
            self._fill(place.key or layer.name, slots, paths)
        if layer.is_model or layer.builtin_class == "StackedRNNCells":
            self._visit_list(place, self._subgroup(group, _LIST_ATTRIBUTES))
            return
        for attribute, sublayer in zip(layer.sublayers, place.sublayers(), strict=True):
            # Keras holds some sublayers in private attributes, such as `_query_dense`.
            self._visit(sublayer, self._subgroup(group, [attribute, f"_{attribute}"]))

    def _has_group(self, group: str) -> bool:
        # A layer's own arrays are in the subgroup `vars`, so that shows its group too.
        return group.removesuffix("/") in self._store.groups or f"{group}vars" in self._store.groups

    def _subgroup(self, group: str, names: Sequence[str]) -> str:
        """Return the first of a group's possible subgroups that exists, or else simply the first."""
        candidates = [f"{group}{name}/" for name in names]
        return next(filter(self._has_group, candidates), candidates[0])

    def _array_paths(self, layer: Layer, group: str) -> list[str]:
        """Return the paths of a layer's own arrays. An opaque layer's are followed by its sublayers'."""
        paths: list[str] = []
        while f"{group}vars/{len(paths)}" in self._store.arrays:
            paths.append(f"{group}vars/{len(paths)}")
        if layer in self._opaque:
            inner = [path for path in self._store.arrays if path.startswith(group) and path not in paths]
            paths += sorted(inner, key=_natural_sort_key)
        return paths

    def _visit_list(self, owner: _Place, group: str) -> None:
        """Load a model's layers or a stack's cells, from groups such as `dense` and `dense_1`."""
        # A layer that was met before has no group here. Keras 3 skips its number, and Keras 2 does not.
        skips_shared = self._file.version[0] == 3
        # An op of `keras.ops` is no layer to Keras, so it has no group and takes no number.
        places = [place for place in owner.sublayers() if not place.layer.builtin_class.startswith("ops.")]
        next_numbers = Counter[str]()
        remaining = Counter(_snake_case_class(place.layer) for place in places)

        def numbered_group(stem: str, number: int) -> str:
            return f"{group}{stem}_{number}/" if number else f"{group}{stem}/"

        for place in places:
            layer = place.layer
            stem = _snake_case_class(layer)
            number = next_numbers[stem]
            remaining[stem] -= 1
            first = self._first_by_name.setdefault((layer.name, layer.class_name), layer)

            # A second layer of one name is the first one again if the file lacks a group for it. Where no
            # numbers are skipped, that shows only at the end, as too few groups of its class.
            deciding_number = number if skips_shared else number + remaining[stem]
            lacks_group = not self._has_group(numbered_group(stem, deciding_number))
            is_shared = first in self._visited and (first is layer or lacks_group)
            if is_shared:
                for copy, original in zip(layer.walk(), first.walk(), strict=False):
                    copy.weights.update(original.weights)
            else:
                # The outermost model's key is empty, so its layers' keys would start with a slash.
                self._visit(replace(place, key=place.key.lstrip("/")), numbered_group(stem, number))
            if skips_shared or not is_shared:
                next_numbers[stem] += 1


def _natural_sort_key(path: str) -> str:
    """Pad the numbers in a path with zeros, so that `dense_2` sorts before `dense_10`."""
    return re.sub(r"\d+", lambda number: number[0].zfill(9), path)


def _snake_case_class(layer: Layer) -> str:
    """Return a layer's class name as Keras spells it in a group's name, such as `batch_normalization`."""
    name = re.sub(r"\W", "", layer.class_name.rpartition(">")[2])
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower()
