"""What each of the smaller GPUs lacks. The simulator refuses that in PTX whose `.target` is one of them."""

import re
from typing import NamedTuple

from tilewright.core.errors import LaunchError

_SINCE_HOPPER = (
    r"cp\.async\.bulk|cp\.reduce|stmatrix|elect|setmaxnreg|griddepcontrol|mapa|barrier\.cluster|fence\.proxy\.async"
    r"|fence\.mbarrier_init|tensormap|st\.async|red\.async|mbarrier\.(try_wait|.*_tx)|.*shared::cluster"
    r"|clusterlaunchcontrol|(atom|red)\..*(bf16|\.v\d)"
)
_ELSEWHERE = "wgmma|tcgen05"
_AMPERE = f"{_ELSEWHERE}|{_SINCE_HOPPER}|.*(e4m3|e5m2|e2m1|ue8m0)"


class Chip(NamedTuple):
    """`lacks` matches the start of each opcode that it does not have."""

    shared_bytes: int
    lacks: str


_CHIPS = {
    "sm_80": Chip(163 << 10, _AMPERE),
    "sm_86": Chip(99 << 10, _AMPERE),
    "sm_89": Chip(99 << 10, f"{_ELSEWHERE}|{_SINCE_HOPPER}|.*(e2m1|ue8m0)"),
    "sm_120": Chip(99 << 10, _ELSEWHERE),
    "sm_121": Chip(99 << 10, _ELSEWHERE),
}


def chip_of(ptx: str) -> tuple[str, Chip | None]:
    found = re.search(r"^\s*\.target\s+((sm_\d+)[af]?)", ptx, re.MULTILINE)
    return (found[1], _CHIPS.get(found[2])) if found else ("", None)


def check_opcode(target: str, chip: Chip, opcode: str, line: int) -> None:
    if re.match(chip.lacks, opcode):
        raise LaunchError(f"PTX line {line}: {target} has no {opcode}")
