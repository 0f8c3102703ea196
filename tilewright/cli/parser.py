"""The command line's grammar, and how a failure reaches the terminal."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import tilewright as tw
from tilewright.core.errors import CompileError, InternalError
from tilewright.core.targets import TARGETS

_KERNEL_HELP = "a saved kernel, a .mlir file, or FILE.py:NAME"
_DESCRIBE_HELP = (
    "for FILE.py:NAME, its arguments, in order or as NAME=VALUE: a tensor as 'bfloat16[M,K]' or a .npy file, "
    "a dtype, or a Python literal"
)
_OUTPUT_HELP = "default: NAME.twk; for text, the terminal; for --emit c, which takes a folder, the current one"
_RUN_HELP = (
    "the arguments, in order or as NAME=VALUE: a .npy file (several, with commas, for a list), a number, "
    "or for an output, a shape such as 128x256. FILE.py:NAME also takes constants, options, and an output as "
    "'float16[128,256]'"
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tilewright", description="Compile, explain and run Tilewright kernels.")
    parser.add_argument("--version", action="version", version=f"tilewright {tw.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help="say what is installed, and how to mend what is not")
    selftest = commands.add_parser("selftest", help="check each path through the tensor cores against the simulator")
    selftest.add_argument("arguments", nargs="*", metavar="PATH", help="default: all")
    selftest.add_argument("--target", choices=TARGETS, help="default: the GPU's, else sm_100a")

    def command(name: str, summary: str, kernel_help: str, arguments_help: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        sub.add_argument("kernel", metavar="KERNEL", help=kernel_help)
        sub.add_argument("arguments", nargs="*", metavar="ARGUMENT", help=arguments_help)
        sub.add_argument("--target", choices=TARGETS, help="default: the file's own, else the GPU's, else sm_90a")
        return sub

    explain = command("explain", "show what the compiler decided, and why", _KERNEL_HELP, _DESCRIBE_HELP)
    explain.add_argument("--html", type=Path, metavar="FILE", help="write a page with memory maps and every stage's IR")

    build = command("compile", "write a kernel as one file that runs without MLIR", _KERNEL_HELP, _DESCRIBE_HELP)
    build.add_argument("-o", "--output", type=Path, metavar="PATH", help=_OUTPUT_HELP)
    build.add_argument(
        "--emit", choices=("kernel", "tile", "async", "placed", "nvvm", "ptx", "cubin", "c"), default="kernel"
    )

    run = command("run", "run a kernel on .npy files and check its outputs", _KERNEL_HELP, _RUN_HELP)
    run.add_argument("--expect", action="append", default=[], metavar="[NAME=]FILE", help="what an output must hold")
    run.add_argument("--save", action="append", default=[], metavar="[NAME=]FILE", help="write an output as .npy")
    run.add_argument("--grid", metavar="X[,Y,Z]", help="for a kernel that uses tw.program_id")
    run.add_argument("--simulate", action="store_true", help="use the simulator even if there is a GPU")
    run.add_argument("--seed", type=int, default=0, help="the simulator's, with --simulate")
    run.add_argument("--rtol", type=float, help="default: one that suits the dtype")
    run.add_argument("--atol", type=float)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    # argparse stops collecting positional arguments at the first flag, and leaves the later ones over.
    options, rest = parser.parse_known_args(argv)
    if any(word.startswith("--") for word in rest) or (rest and options.command == "doctor"):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    # These imports wait, so that --help and --version load neither NumPy nor the CUDA bindings.
    if options.command == "doctor":
        from tilewright.cli.doctor import doctor

        return doctor()
    from tilewright.cli.commands import compile_, explain, run

    options.arguments += rest
    try:
        if options.command == "selftest":
            from tilewright.cli.selftest import selftest

            return selftest(options.arguments, options.target)
        {"explain": explain, "compile": compile_, "run": run}[options.command](options)
    except BrokenPipeError:
        sys.stdout = None  # the reader has gone, so there is nothing to flush at exit
        return 1
    except InternalError:
        raise
    except (tw.Error, ValueError, TypeError, OSError, MemoryError) as error:
        located = isinstance(error, CompileError) and error.span
        text = str(error)
        if isinstance(error, OSError) and error.filename and not isinstance(error, tw.Error):
            text = f"{error.filename}: {error.strerror}"
        print(text if located else f"tilewright: error: {text}", file=sys.stderr)
        return 1
    return 0
