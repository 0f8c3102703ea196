"""`torch.compile(model, backend="tilewright")`: Inductor, with a pass that gives some of a graph to our kernels.

`backend` sets the pass up. `products`, `attention`, `norms` and `losses` each find and replace one kind of node, with
`graphs` for plumbing. `epilogues` writes pointwise nodes as text, and `ops` has the custom ops that the new nodes call.

May import: `core`, `runtime`, `kernels`, `pytorch`, and the public names of `tilewright`.
"""

from tilewright.inductor.backend import backend

__all__ = ["backend"]
