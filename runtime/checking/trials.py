"""Tries variants of one call on a GPU, on copies of whatever they write: which agree, and how fast each is."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.core.errors import CheckError
from tilewright.runtime.arrays.array import Array
from tilewright.runtime.checking.compare import compare
from tilewright.runtime.checking.timing import median_seconds
from tilewright.runtime.cuda.driver import call, cu
from tilewright.runtime.cuda.gpu import Gpu
from tilewright.runtime.cuda.streams import current_stream
from tilewright.runtime.launch.call import Call
from tilewright.runtime.launch.on_gpu import at_once, launch_on_gpu
from tilewright.runtime.transfer import copies as transfer
from tilewright.runtime.views import addressed, byte_range


def try_calls(gpu: Gpu, calls: Sequence[Call], rtol: float | None, atol: float | None) -> list[float | str]:
    """For each call, its seconds, or how its result differs from the one that most calls give."""
    bench = _Bench(gpu, calls)
    # Each distinct result, with the positions of the calls that gave it.
    groups: list[tuple[list[NDArray[Any]], list[int]]] = []
    for index, each in enumerate(calls):
        result = bench.result_of(each)
        members = next((members for model, members in groups if not bench.difference(result, model, rtol, atol)), None)
        if members is None:
            groups.append((result, members := []))
        members.append(index)
    agreed, agreeing = max(groups, key=lambda group: len(group[1]))
    outcomes: dict[int, float | str] = {
        index: bench.difference(result, agreed, rtol, atol) or "its result differs from the others'"
        for result, members in groups
        for index in members
    }
    outcomes |= zip(agreeing, bench.seconds([calls[index] for index in agreeing]), strict=True)
    return [outcomes[index] for index in range(len(calls))]


class _Output(NamedTuple):
    """A tensor that some call writes. `start` has its first contents, and `copy` is what the calls write."""

    name: str
    read: bool
    start: Array
    copy: Array


class _Bench:
    """The tensors on which all variants run. Inputs on the GPU are the caller's own, and the rest are copies."""

    def __init__(self, gpu: Gpu, calls: Sequence[Call]) -> None:
        self._gpu, self._stream = gpu, current_stream("tilewright", gpu.index)
        # For each argument, what each variant assumes of it and does to it.
        uses = list(zip(*[each.arguments for each in calls], strict=True))
        self._arrays: list[Array] = []
        self._outputs: list[_Output] = []
        self._tables: list[object] = []
        tensors, identities = calls[0].tensors(), calls[0].identities()
        stand_ins: dict[object, Array] = {}
        for (name, array, position), identity in zip(tensors, identities, strict=True):
            if identity not in stand_ins:
                aliases = [p for p, use in enumerate(uses) if position in (p, use[0].same_as)]
                start = array
                if array.gpu is None:
                    start = transfer.stand_in_on_gpu(array, uses[position][0], gpu.index)
                stand_ins[identity] = start
                if any(argument.written for p in aliases for argument in uses[p]):
                    stand_ins[identity] = transfer.clone(start, gpu.index)
                    read = any(argument.read for p in aliases for argument in uses[p])
                    self._outputs.append(_Output(name, read, start, stand_ins[identity]))
                gpu.order(current_stream(array._library, gpu.index), self._stream)
            self._arrays.append(stand_ins[identity])

    def result_of(self, variant: Call) -> list[NDArray[Any]]:
        for _, read, start, copy in self._outputs:
            low, high = byte_range(copy)
            if read:
                transfer.copy_bytes(copy, start)
            elif low < high:
                with self._gpu.active(self._stream):
                    call(cu.cuMemsetD8Async, low, 0xFF, high - low, self._stream)
        self._launcher(variant)()
        return [addressed(transfer.clone(output.copy, None)) for output in self._outputs]

    def difference(
        self, result: list[NDArray[Any]], model: list[NDArray[Any]], rtol: float | None, atol: float | None
    ) -> str | None:
        try:
            for output, got, want in zip(self._outputs, result, model, strict=True):
                bits = f"u{got.itemsize}"
                if not np.array_equal(got.view(bits), want.view(bits)):
                    compare(output.name, got, want, output.copy.dtype, rtol, atol)
        except CheckError as error:
            return str(error).splitlines()[0].replace("the reference", "the other candidates'")
        return None

    def seconds(self, variants: Sequence[Call]) -> list[float]:
        return median_seconds(self._gpu, self._stream, [self._launcher(variant) for variant in variants])

    def _launcher(self, variant: Call) -> Callable[[], Any]:
        """A launch with all its host work done, so that the timing is the GPU's."""
        launches: list[Callable[[], Any]] = [lambda: None]
        placed, context = variant.with_tensors(self._arrays), self._gpu.context_of(self._stream)

        def keep_launch(kernel: object, method: str, *args: Any) -> Any:
            if method == "launch":
                return launches.append(functools.partial(at_once, kernel, method, *args))
            self._tables.append(at_once(kernel, method, *args))
            return self._tables[-1]

        launch_on_gpu(placed, self._gpu, context, self._stream, perform=keep_launch)
        return launches[-1]
