"""Every op of the dialect under one name: `from tilewright.dialect import ops as tw`.

Each file declares the ops of one topic, and is one section of the reference.
"""

from tilewright.dialect.declare import Op as Op
from tilewright.dialect.interfaces import BufferDeclaration as BufferDeclaration
from tilewright.dialect.interfaces import BufferView as BufferView
from tilewright.dialect.interfaces import GroupWait as GroupWait
from tilewright.dialect.interfaces import MemoryAccess as MemoryAccess
from tilewright.dialect.interfaces import Product as Product
from tilewright.dialect.interfaces import TensorView as TensorView
from tilewright.dialect.ops.accesses import *  # noqa: F403
from tilewright.dialect.ops.barriers import *  # noqa: F403
from tilewright.dialect.ops.buffers import *  # noqa: F403
from tilewright.dialect.ops.clusters import *  # noqa: F403
from tilewright.dialect.ops.copies import *  # noqa: F403
from tilewright.dialect.ops.debugging import *  # noqa: F403
from tilewright.dialect.ops.elements import *  # noqa: F403
from tilewright.dialect.ops.grid import *  # noqa: F403
from tilewright.dialect.ops.mma_sync import *  # noqa: F403
from tilewright.dialect.ops.rearrangements import *  # noqa: F403
from tilewright.dialect.ops.reductions import *  # noqa: F403
from tilewright.dialect.ops.rings import *  # noqa: F403
from tilewright.dialect.ops.scaled import *  # noqa: F403
from tilewright.dialect.ops.tiles import *  # noqa: F403
from tilewright.dialect.ops.tmem import *  # noqa: F403
from tilewright.dialect.ops.views import *  # noqa: F403
from tilewright.dialect.ops.wgmma import *  # noqa: F403
