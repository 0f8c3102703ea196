"""Runs one random kernel as NumPy and as compiled code, and compares every byte."""

import contextlib
import itertools
import linecache
import math
import traceback
from dataclasses import dataclass, field, replace

import numpy as np

import tilewright as tw
from fuzz import model
from fuzz.arguments import TensorSpec
from fuzz.kernels import generate

SIMULATED = ("sm_90a", "sm_100a")
FEATURES = ("TMA", "warp roles", "TMem", "tensor cores", "clusters", "gathers ahead", "ping-pong", "shared steps")
# Enough rows of tiles that each block of a GPU's persistent grid takes several.
_CROWD = 100
# A crowd can stretch several axes of one tensor, which NumPy would take minutes to fill.
_MOST_ELEMENTS = 1 << 27


@dataclass
class Outcome:
    """`failures` says what went wrong on each target that it did."""

    seed: int
    listing: str
    failures: dict = field(default_factory=dict)
    features: set = field(default_factory=set)

    def __str__(self):
        return "\n".join([*(f"seed {self.seed} on {at}: {why}" for at, why in self.failures.items()), self.listing])


def check(seed, targets=SIMULATED, source=None):
    """A target is "gpu" or one to simulate. `source` replaces the kernel's, for whittling a failure down."""
    case, expected = draw(seed, _CROWD if "gpu" in targets and seed % 8 == 0 else 1, source)
    outcome = Outcome(seed, str(case))
    kernel = tw.jit(_function(case, tw, f"seed_{seed}.py"), **case.options)
    for target in targets:
        arguments, memories = _arguments(case, lambda array: array)
        try:
            with contextlib.nullcontext() if target == "gpu" else tw.simulate(target, seed, sms=1 + seed % 2):
                is_wide = seed % 16 == 5 and not case.aliases
                compiled = kernel.compile(*(map(_as_wide, case.arguments.values()) if is_wide else arguments))
                outcome.features |= _features(compiled)
                (compiled[case.grid] if case.grid else compiled)(*arguments)
        except tw.Error as error:
            cause = "".join(traceback.format_tb(error.__cause__.__traceback__)[-3:]) if error.__cause__ else ""
            outcome.failures[target] = f"{type(error).__name__}: {error}\n{cause}"
        else:
            if difference := _difference(memories, expected):
                outcome.failures[target] = difference
    return outcome


def _as_wide(spec):
    if isinstance(spec, list):
        return [spec[0].as_wide()]
    return spec.as_wide() if isinstance(spec, TensorSpec) else spec


def draw(seed, crowd=1, source=None):
    """The seed's first kernel that has only one right answer, and that answer."""
    for attempt in itertools.count():
        case = generate(f"{seed}.{attempt}", crowd)
        if any(math.prod(spec.shape) > _MOST_ELEMENTS for spec in _tensors(case)):
            continue
        with contextlib.suppress(model.Ambiguous):
            expected = _reference(case)
            break
    return (case := replace(case, source=source), _reference(case)) if source else (case, expected)


def _tensors(case):
    members = (spec if isinstance(spec, list) else [spec] for spec in case.arguments.values())
    return [spec for spec in itertools.chain(*members) if isinstance(spec, TensorSpec)]


def _reference(case):
    arguments, memories = _arguments(case, model.Tensor)
    function = _function(case, model, "reference.py")
    with np.errstate(over="ignore"):
        for model.program in itertools.product(*map(range, case.grid or (1, 1))):
            function(*arguments)
    return memories


def _function(case, language, filename):
    linecache.cache[filename] = len(case.source), None, case.source.splitlines(keepends=True), filename
    names = {"tw": language}
    exec(compile(case.source, filename, "exec"), names)
    return names["kernel"]


def _arguments(case, wrap):
    """Fresh arguments, and for each tensor's name the tensor and the memory around it."""
    memories = {}

    def make(name, spec):
        if isinstance(spec, list):
            return [make(f"{name}[{position}]", member) for position, member in enumerate(spec)]
        if not isinstance(spec, TensorSpec):
            return spec
        memories[name] = spec.make()
        return wrap(memories[name][0])

    made = {name: make(name, spec) for name, spec in case.arguments.items()}
    return [*made.values(), *(made[name] for name in case.aliases.values())], memories


def _difference(memories, expected):
    for name, (tensor, memory) in memories.items():
        wanted, wanted_memory = expected[name]
        if len(wrong := np.argwhere(tensor != wanted)):
            first = tuple(wrong[0].tolist())
            where = f"{len(wrong)} of {tensor.size} elements, from {wrong.min(axis=0)} to {wrong.max(axis=0)}"
            return f"wrong result: {name} differs in {where}; at {first} it is {tensor[first]}, not {wanted[first]}"
        if (memory != wanted_memory).any():
            return f"wrong result: memory outside {name} has changed"
    return None


def _features(compiled):
    ptx, roles = compiled.ptx, compiled._binary.report.roles
    reached = "cp.async.bulk" in ptx, len(roles) > 1, compiled.tmem_columns > 0, "mma" in ptx, "ctapercluster" in ptx
    reached += "cp.async.cg" in ptx, any(role.name == "compute_odd" for role in roles)
    reached += ("bar.red.or" in ptx or "complete_tx::bytes.v4" in ptx,)
    return set(itertools.compress(FEATURES, reached))
