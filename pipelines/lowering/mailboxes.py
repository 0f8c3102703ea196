"""What the ops have in common that send registers to another block of the cluster, with `st.async`.

A cluster barrier that orders memory waits for all of the SM's stores to global memory. Here an mbarrier in the
receiving block counts the bytes that arrive instead.
"""

from mlir import ir

from tilewright.dialect.types import int_type
from tilewright.pipelines.ir.integer import Index
from tilewright.pipelines.ir.rewrite import emit
from tilewright.pipelines.lowering.context import Lowering
from tilewright.pipelines.lowering.registers import assembly


def address_in(lowering: Lowering, rank: int, offset: Index) -> ir.Value:
    """Of a place in the arena of one of the cluster's blocks."""
    own = emit("llvm.ptrtoint", [lowering.shared(offset)], int_type())
    return assembly(f"mapa.shared::cluster.u32 $0, $1, {rank};", [int_type()], [own], pure=True)[0]


def send(words: list[ir.Value], address: ir.Value, barrier: ir.Value, offset: int = 0) -> None:
    """One word, or four."""
    kind, data = ("", "$2") if len(words) == 1 else (".v4", "{$2, $3, $4, $5}")
    name = f"st.async.weak.shared::cluster.mbarrier::complete_tx::bytes{kind}.b{words[0].type.width}"
    assembly(f"{name} [$0+{offset}], {data}, [$1];", inputs=[address, barrier, *words])
