"""The instructions, a module for each family. Importing a module registers its decoders."""

from tilewright.simulator.isa import (  # noqa: F401
    atomics,
    barriers,
    bits,
    bulk_copy,
    compare,
    control,
    convert,
    cp_async,
    fences,
    floating,
    integer,
    load_store,
    mbarrier,
    mma,
    tcgen05,
    tensor_map_edits,
    tmem,
    warp,
    wgmma,
)
