"""The way of every call of a kernel or a launcher: read its arguments, find its plan, and carry that out.

A plan comes from the first of these that has one:

1. a recent call with the very same sizes and addresses;
2. the site's tree, which is generated code that checks any sizes and addresses and computes what a launch needs;
3. a recording with the same sizes, for a launcher that cannot be traced;
4. a new trace or recording.

A call that is not on one GPU, or that is to be refused, takes the long way: its function just runs.
"""

from collections.abc import Callable, Hashable
from typing import Any

from tilewright.runtime.cache.bounded import BoundedCache
from tilewright.runtime.cuda.contexts import Context
from tilewright.runtime.devices import simulation
from tilewright.runtime.launch.first_call import FirstCall
from tilewright.runtime.launch.plans import Callee, Plan, Site, new_tree
from tilewright.runtime.launch.readers import reader_for
from tilewright.runtime.launch.reading import Reading, Unreadable
from tilewright.runtime.launch.replay import recorded_plan
from tilewright.runtime.recording import recording

# A plan, with the values that it runs on.
_Found = tuple[Plan, tuple[Any, ...]]


# The site of each form. Under a function itself is that of its last call, whose reader is tried first.
_sites: BoundedCache[Hashable, Site | None] = BoundedCache(4096)
_recent: BoundedCache[Hashable, _Found] = BoundedCache(1 << 15)


def dispatch(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], callee: Callee) -> Any:
    """`function(*args, **kwargs)`, which for a kernel is the long way to one launch."""
    recorder: Any = recording.get()
    if recorder and recorder.follows(is_traceable=callee is not Callee.LAUNCHER):
        return function(*args, **kwargs)

    try:
        site = _sites.get(function)
        call: Any = site and not simulation.get() and site.read(args, kwargs)
        if not call:
            site, call = _read(function, args, kwargs, callee)
    except (Unreadable, RuntimeError):  # PyTorch raises the latter for tensors without strides or memory
        site = None
    # Only the long way looks for tangents.
    if site is None or site.forward_mode._current_level >= 0:
        return function(*args, **kwargs)

    stream = site.stream_on(site.index)
    is_current = site.primary.is_current_and_owns(stream)
    context = site.primary if is_current else site.gpu.context_of(stream)
    key = (site, context, *call.layouts, *call.scalars, *call.addresses) if site.misses.allow_lookup() else None
    # A recording takes only traced plans as its steps.
    found = None if recorder or not key else _recent.get(key)
    if found and found[0].guards.hold():
        site.misses.count = 0
    elif site.is_jit_tracing():
        # Its extents are tensors, so no recent call is ever found.
        return function(*args, **kwargs)
    else:
        try:
            found = site.tree.find(context, call.layouts, call.scalars, call.addresses)
        except Exception:  # the long way says what is wrong
            found = None
        if not (found := found or _recorded(site, context, call, callee, is_dead_end=found is False)):
            first = FirstCall(function, args, kwargs, callee, site, context, call)
            if found is False or not (found := first.trace()):
                return first.run()
        elif key and _recent.is_worth_keeping(key):
            _recent.put(key, found, call.weight)
            site.misses.count = 0

    if recorder and not recorder.carries_out_plans:
        return function(*args, **kwargs)
    plan, values = found
    if plan.note_writes:
        plan.note_writes(call.tensors)
    made = plan.run(stream, is_current, call.addresses, values)
    if recorder:
        recorder.called(plan, values, site, call, made)
        recorder.guard_constants((*args, *kwargs.values()))
    if site.waits and not site.gpu.is_capturing(stream):
        site.gpu.synchronize(stream)
    return plan.result and plan.result(call.tensors, made)


def _read(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], callee: Callee) -> tuple[Site | None, Reading]:
    call = Reading([function, len(args), *kwargs], [], [], [], [])
    call.add(args)
    if kwargs:
        call.add(kwargs.values())
    if simulation.get():
        return None, call
    if (site := _sites.get(form := tuple(call.form))) is None and form not in _sites:
        site = _sites.put(form, None if Unreadable in form else Site.of(call, callee))
        if site and (reader := reader_for(args, kwargs, call.form)):
            site.read = reader
    if site:
        _sites.put(function, site, weight=function not in _sites)
    return site, call


def _recorded(site: Site, context: Context, call: Reading, callee: Callee, is_dead_end: bool) -> Any:
    """Where the tree has none: a recording's plan; or None if a trace may give one; or False if it cannot."""
    if callee is Callee.KERNEL and site.tree.is_full:
        site.tree = new_tree(callee)
    if callee is not Callee.LAUNCHER and not is_dead_end and not site.tree.is_full:
        return None
    plan = None if recording.get() else recorded_plan(site, context, call)
    return (plan, ()) if plan else False
