"""A device: its modules, and its queue of inputs."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tilecast.compat.pybuda.inputs import Inputs, flattened, input_set
from tilecast.compat.pybuda.placeable import Placeable
from tilecast.compat.pybuda.verification import VerifyConfig
from tilecast.compat.refusals import Misuse, refusing
from tilecast.runtime.concurrency import ReentrantMutex

__getattr__ = refusing("pybuda.device")

# Runs a device's modules on one set of inputs, and verifies them if it is told how.
Stage: TypeAlias = Callable[[Inputs, VerifyConfig | None], tuple[Any, ...]]

devices: list["Device"] = []  # in the order of their creation, which is that of the pipeline
lock = ReentrantMutex()  # one thread may push while another runs


class Device:
    __getattr__ = refusing("pybuda.Device")

    def __init__(self, name: str, module: Placeable | Sequence[Placeable] | None = None) -> None:
        self.name = name
        self.modules: list[Placeable] = []
        self._queued: deque[Inputs] = deque()
        self._batch: Sequence[int] | None = None
        self._on_push: Callable[[], None] | None = None  # of the pipeline that it leads
        if module is not None:
            self.place_module(module)
        devices.append(self)

    def place_module(self, module: Placeable | Sequence[Placeable]) -> None:
        """Modules run one after another, each on the outputs of the one before."""
        for new in module if isinstance(module, list | tuple) else [module]:
            if not isinstance(new, Placeable):
                fix = "wrap it in a pybuda.PyTorchModule"
                raise Misuse(f"cannot place a {type(new).__name__}", at=self, fix=fix)
            if any(it.name == new.name for it in self.modules):
                raise Misuse(f"a module named {new.name!r} is already placed", at=self)
            self.modules.append(new)

    def remove_modules(self) -> None:
        self.modules, self._batch = [], None

    def push_to_inputs(self, *tensors: Any) -> None:
        """Queue one set of inputs: loose tensors, one tuple or list, or one mapping by keyword."""
        inputs = input_set(*tensors)
        if (first := next(flattened(inputs), None)) is None:
            raise Misuse("there is no tensor among the inputs", at=self)
        with lock.held:
            if self._batch not in (None, first.shape[:1]):
                problem = f"batch size mismatch: an input has the shape {list(first.shape)}"
                raise Misuse(problem, at=self, fix=f"the first push had {list(self._batch or ())}")
            self._queued.append(self.modules[0]._named(inputs) if self.modules else inputs)
            self._batch = first.shape[:1]
            if self._on_push is not None:
                self._on_push()

    def __repr__(self) -> str:
        return f"{type(self).__name__} {self.name!r}"

    def _stage(self) -> Stage:
        """For the modules that are placed now."""
        raise Misuse("it runs nothing", at=self, fix="use TTDevice or CPUDevice")

    def _hints(self) -> dict[str, object]:
        return {}
