"""The way into every launch: a plan as a rule, and the PyTorch bridge under `torch.compile` or for a gradient."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, ParamSpec, Self, TypeVar, Unpack, overload

from tilewright.core.errors import CompileError
from tilewright.entries import Entry, Rule, Rules, new_token
from tilewright.jit.tracebacks import hide_our_frames
from tilewright.runtime.arrays.torch_state import is_autocasting, needs_gradient, under_dynamo
from tilewright.runtime.launch.call import Call
from tilewright.runtime.launch.dispatch import dispatch
from tilewright.runtime.launch.grid import Grid, as_grid
from tilewright.runtime.launch.plans import Callee
from tilewright.runtime.launch.reading import NeedsPyTorch
from tilewright.runtime.launch.run import run_call
from tilewright.runtime.recording import recording

P = ParamSpec("P")
R = TypeVar("R")

# Set while a kernel's Python function is traced.
tracing = ContextVar("tracing", default=False)
_KERNEL = Callee.KERNEL


class Launchable(Entry):
    """Something that one launch follows from: a kernel, a compiled kernel or a tuned one."""

    # What `[grid]` was taken of. All the grids share its plans, in which the grid is data.
    _gridless: Any = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if under_dynamo():
            from tilewright.pytorch.dynamo import call_in_graph

            return call_in_graph(self, args, kwargs, self._grid_steps())
        if tracing.get():
            return self._inline(args, kwargs)
        try:
            if self._grid is None:
                return dispatch(self._launch, args, kwargs, _KERNEL)
            return dispatch(self._gridless._launch_on_grid, self._grid + args, kwargs, _KERNEL)
        except CompileError as error:
            hide_our_frames(error)
            raise
        except NeedsPyTorch:
            pass
        return _through_pytorch(self, self._launch, args, kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """As with a function, a copy of a model shares its kernels."""
        return self

    def _inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise TypeError("a kernel can call only plain functions and @tw.jit functions, not compiled or tuned kernels")

    def _launch(self, /, *args: Any, **kwargs: Any) -> None:
        self._run(args, kwargs, None)

    def _launch_on_grid(self, x: int, y: int, z: int, /, *args: Any, **kwargs: Any) -> None:
        self._run(args, kwargs, (x, y, z))

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any], grid: Grid | None) -> None:
        if (recorder := recording.get()) and recorder.skips(self, args, kwargs):
            return
        call = self._prepare(args, kwargs)
        run_call(call if grid is None else dataclasses.replace(call, grid=grid))

    def _on_grid(self, grid: Any) -> Self:
        """A new grid may come with every call, so this only copies attributes."""
        if under_dynamo():
            return self._in_graph("__getitem__", grid)  # type: ignore[no-any-return]
        variant = object.__new__(type(self))
        variant.__dict__ = {**self.__dict__, "_grid": as_grid(grid), "_gridless": self._gridless or self}
        return variant

    def _grid_steps(self) -> tuple[Any, ...]:
        return () if self._grid is None else (("__getitem__", (self._grid,), {}),)

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        raise NotImplementedError

    def _in_graph(self, step: str, *args: Any, **kwargs: Any) -> Any:
        from tilewright.pytorch.dynamo import Variant

        return Variant(self, (*self._grid_steps(), (step, args, kwargs)))


@overload
def launcher(function: Callable[P, R], /, **rules: Unpack[Rules]) -> Callable[P, R]: ...
@overload
def launcher(**rules: Unpack[Rules]) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def launcher(
    function: Any = None,
    /,
    *,
    dynamic: bool = False,
    name: str | None = None,
    shape: Rule | None = None,
    forward: Rule | None = None,
    backward: Rule | None = None,
    no_backward: Rule | None = None,
    on_call: Rule | None = None,
    autocast: tuple[str, ...] = (),
) -> Any:
    """Makes a host function that launches kernels cost little more than the driver's own calls, and a PyTorch op.

    The function runs once for each combination of dtypes, shapes, strides, alignment and other arguments. Later
    calls repeat its `tw.empty` calls and its launches without running it. So it must do nothing else that matters:
    it may look at its arguments' metadata, take views, raise errors, allocate with `tw.empty` and launch kernels.

    A call is simply run each time if it uses tensors other than PyTorch's, CuPy's or Tilewright's on a GPU, launches on
    a tensor from elsewhere, or returns anything but None, its arguments, its allocations, and tuples or lists of those.

    With `dynamic`, new sizes and numbers are as quick as old ones: the function is traced, once for each way that its
    tests go. It then gets stand-ins, which have `shape`, `ndim`, `dtype` and slices; `tw.as_array` gives the rest.

    `shape(*args, **kwargs)` gives the shape of the new tensors that it returns, or a list with one for each; without
    it, `torch.compile` makes a graph for each shape. `backward(grad, *args, **kwargs)` gives a dict from the names of
    parameters to their gradients; without it, a tensor that requires a gradient is refused. So is one in a call for
    which `no_backward(*args, **kwargs)` gives words such as "with out=", rather than None. If there is a
    `forward(*args, **kwargs)`, a call that needs a gradient runs that instead. It gives the result, and tensors that
    `backward` then gets as `saved=`.

    `on_call(*args, **kwargs)` runs before every call, replayed or not, so it is the place for a warning. `name` is
    what errors and PyTorch's graphs call the function, if not by its own. Under `torch.autocast`, the tensors of the
    parameters that `autocast` names are converted as a matrix product's are.
    """
    callables = {
        "shape": shape,
        "forward": forward,
        "backward": backward,
        "no_backward": no_backward,
        "on_call": on_call,
    }
    for keyword, given in {"function": function, **callables}.items():
        if given is not None and not callable(given):
            raise TypeError(f"tw.launcher's {keyword} must be callable, not {type(given).__name__}")
    if name is not None and not isinstance(name, str):
        raise TypeError(f"tw.launcher's name must be a string, not {type(name).__name__}")
    if function is None:
        return functools.partial(launcher, dynamic=dynamic, name=name, autocast=autocast, **callables)
    autocast_places = _places_of(function, autocast)
    callee = Callee.DYNAMIC_LAUNCHER if dynamic else Callee.LAUNCHER

    @functools.wraps(function)
    def replaying(*args: Any, **kwargs: Any) -> Any:
        if under_dynamo():
            from tilewright.pytorch.dynamo import call_in_graph

            return call_in_graph(replaying, args, kwargs)
        if on_call:
            on_call(*args, **kwargs)
        if is_autocasting():
            from tilewright.pytorch.autocast import call_converted

            return call_converted(launch, args, kwargs, autocast_places)
        if backward and needs_gradient(args):
            return _through_pytorch(replaying, function, args, kwargs)
        return launch(args, kwargs)

    def launch(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return dispatch(function, args, kwargs, callee)
        except CompileError as error:
            hide_our_frames(error)
            raise
        except NeedsPyTorch:
            pass
        return _through_pytorch(replaying, function, args, kwargs)

    rules = Rules(name=name, shape=shape, forward=forward, backward=backward, no_backward=no_backward)
    vars(replaying).update(_tilewright_token=new_token(replaying), _tilewright_rules=rules, _tilewright_launch=launch)
    return replaying


def _places_of(function: Callable[..., Any], names: tuple[str, ...]) -> set[str | int]:
    """The keywords and the positions under which these parameters may be passed."""
    if not isinstance(names, tuple | list):
        raise TypeError(f"tw.launcher's autocast must be a tuple of parameters' names, not {type(names).__name__}")
    parameters = inspect.signature(function).parameters if names else {}
    if unknown := [name for name in names if name not in parameters]:
        raise TypeError(f"tw.launcher's autocast names {unknown[0]!r}, which is not a parameter of the function")
    positional = [name for name, each in parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return {*names, *(positional.index(name) for name in names if name in positional)}


def _through_pytorch(entry: Any, body: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return _bridge()(entry, body, args, kwargs)
    except CompileError as error:
        hide_our_frames(error)
        raise


@functools.cache
def _bridge() -> Callable[..., Any]:
    """An import statement would cost each call a microsecond."""
    from tilewright.pytorch.dispatch import dispatch as through_bridge

    return through_bridge
