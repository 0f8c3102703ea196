"""The `tilewright` command.

`parser` reads the command line, `sources` finds the kernel, `arguments` makes its arguments, and `commands`,
`doctor` and `selftest` do the work. `paths` has what the last of those runs.

May import: `core`, `runtime`, `jit`, `tilewright`, `kernels`.
"""

from tilewright.cli.parser import main

__all__ = ["main"]
