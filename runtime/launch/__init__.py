"""The way from a call's arguments to a running kernel. To follow a launch, read `dispatch`, `trace` and `on_gpu`.

`dispatch` has `reading` or one of the `readers` flatten the arguments, finds one of the `plans`, and carries it out. If
there is none, the `first_call` makes one: by a `trace`, which serves other sizes too, or by a `replay`, which serves
other addresses.

A trace runs the long way on symbols. There, `arguments` takes the nesting apart, and `specialize` describes each
argument, which is what finds the kernel. The result is a `call`. `run` has `overlap` check it, and `on_gpu` or
`simulated` works out its `grid` and parameters.

May import: `core`, `simulator`, `symbolic`, `strided`, `cache`, `cuda`, `views`, `devices`, `recording`, `transfer`,
`arrays`.
"""
