"""A generated reader accepts exactly the calls of its form, and reads them as `Reading.add` does."""

import random

import pytest

from tilewright.runtime.launch.readers import reader_for
from tilewright.runtime.launch.reading import NeedsPyTorch, Reading

torch = pytest.importorskip("torch")


def read(args, kwargs):
    call = Reading([len(args), *kwargs], [], [], [], [])
    call.add([*args, *kwargs.values()])
    return call


def test_a_reader_agrees_with_the_walk():
    draw, x = random.Random(0), torch.ones(4, 6)
    tensors = [x, x.T, x[1:], x[0], x.half(), x._neg_view(), torch.nn.Parameter(x, requires_grad=False)]
    values = [*tensors, 1, 7, True, 0.5, 2.0, "a", "b'\n", None, (x, 1), (x.T, 3), (x,), ()]
    accepted = 0
    for _ in range(300):
        args, kwargs = tuple(draw.choices(values, k=draw.randint(1, 2))), {"a b": draw.choice(values)}
        form = read(args, kwargs).form
        reader = reader_for(args, kwargs, form)
        for other in [*values, 0.0, float("nan"), [x]]:
            for changed in ((*args[:-1], other), kwargs), (args, {"a b": other}), (args, {"c": other}), (args * 2, {}):
                expected, found = read(*changed), reader(*changed)
                assert (found is not None) == (expected.form == form)
                if found:
                    accepted += 1
                    assert all(getattr(found, name) == getattr(expected, name) for name in ("layouts", "addresses"))
                    assert found.scalars == expected.scalars
                    assert [*map(id, found.tensors)] == [*map(id, expected.tensors)]
    assert accepted > 1000


def test_a_tensor_that_needs_a_gradient_is_left_to_the_walk():
    x = torch.ones(3)
    reader, learning = reader_for((x,), {}, read((x,), {}).form), x.clone().requires_grad_()
    assert reader((learning,), {}) is None
    with pytest.raises(NeedsPyTorch):
        read((learning,), {})
    with torch.no_grad():
        assert reader((learning,), {}).addresses == [learning.data_ptr()]
