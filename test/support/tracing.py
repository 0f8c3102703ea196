"""Traces kernels without compiling them."""

import pytest
from mlir import ir

import tilewright as tw
from tilewright.core.launch import Argument
from tilewright.core.schedule import Options
from tilewright.dialect.module import new_context
from tilewright.dialect.verify import verify
from tilewright.language import trace


def tensor(dtype=tw.float32, rank=2, name="t", **facts):
    return Argument(name, "tensor", dtype, rank, rank - 1 if rank else None, **facts)


def scalar(dtype=tw.int32, name="n"):
    return Argument(name, "scalar", dtype)


_USUAL = {
    "t": tensor(),
    "v": tensor(rank=1, name="v"),
    "n": scalar(),
    "ts": Argument("ts", "list", tw.float32, 2, 1),
}


def traced(function, **arguments):
    """The verified IR. Unless given, `t` is a matrix, `v` a vector, `n` an int32 and `ts` a list of matrices."""
    code = getattr(function, "__wrapped__", function).__code__
    given = {name: (_USUAL | arguments)[name] for name in code.co_varnames[: code.co_argcount]}
    text = trace(function, given, Options())
    with new_context():
        verify(ir.Module.parse(text))
    return text


def refusal(function, **arguments):
    with pytest.raises(tw.CompileError) as caught:
        traced(function, **arguments)
    return caught.value


def underlined(error):
    """The source text under an error's carets."""
    line, carets = error.span.excerpt()
    return line[carets.index("^") : carets.rindex("^") + 1]
