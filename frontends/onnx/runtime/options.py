"""ONNX Runtime's options for a session and for a run."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from ngraph.support.errors import NGraphError

_HARMLESS_ENTRIES = {
    "memory.enable_memory_arena_shrinkage",
    "session.disable_prepacking",
    "session.dynamic_block_base",
    "session.force_spinning_stop",
    "session.inter_op.allow_spinning",
    "session.intra_op.allow_spinning",
    "session.intra_op_thread_affinities",
    "session.use_device_allocator_for_initializers",
    "session.use_env_allocators",
}
"""The configuration entries that tune only ONNX Runtime's own threads and memory."""


class Unsupported(NGraphError, AttributeError):
    """A program used a part of ONNX Runtime's interface that ngraph lacks."""

    def __init__(self, feature: str) -> None:
        super().__init__(feature)

    def __str__(self) -> str:
        return f"ngraph's stand-in for ONNX Runtime does not have {self.args[0]}"


class GraphOptimizationLevel(IntEnum):
    """How far to optimise. The lowest level is ngraph's `strict`, and the others are its default."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """Whether ONNX Runtime would run several nodes at once. It is ignored."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    """The order in which ONNX Runtime would run nodes. It is ignored."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _checked_entry(key: str, value: str) -> dict[str, str]:
    if key not in _HARMLESS_ENTRIES:
        raise Unsupported(f"the configuration entry '{key}'")
    return {key: value}


@dataclass(slots=True)
class SessionOptions:
    """A session's options. Those without a description are ignored."""

    intra_op_num_threads: int = 0
    """The number of threads, or 0 for ngraph's default."""
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    """`ORT_DISABLE_ALL` forbids rewrites that round differently."""
    enable_profiling: bool = False
    """A session refuses this. Use `ng.profile`."""
    optimized_model_filepath: str = ""
    """A session refuses this. The cache keeps compiled models."""
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict)
    _dimensions: dict[str, int] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Accept an entry that cannot change a result, and refuse any other."""
        self._entries |= _checked_entry(key, value)

    def get_session_config_entry(self, key: str) -> str:
        """Return the value of an entry that has been added."""
        if key not in self._entries:
            raise NGraphError(f"the options have no entry '{key}'")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, length: int) -> None:
        """Fix the length of a dynamic dimension."""
        self._dimensions[name] = length

    def __getattr__(self, name: str) -> NoReturn:
        raise Unsupported(f"SessionOptions.{name}")


@dataclass(slots=True)
class RunOptions:
    """The options of one run, which are all ignored."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Accept an entry that cannot change a result, and refuse any other."""
        _checked_entry(key, value)

    @property
    def terminate(self) -> bool:
        """False, since another thread cannot stop a run."""
        return False

    @terminate.setter
    def terminate(self, value: bool) -> None:
        if value:
            raise Unsupported("RunOptions.terminate")
