"""Every op of the dialect under one name: `from tilewright.dialect import ops as tw`."""

from tilewright.dialect.async_ops import *  # noqa: F403
from tilewright.dialect.cluster_ops import *  # noqa: F403
from tilewright.dialect.copy_ops import *  # noqa: F403
from tilewright.dialect.declare import Op as Op
from tilewright.dialect.tensor_ops import *  # noqa: F403
from tilewright.dialect.tile_ops import *  # noqa: F403
from tilewright.dialect.tmem_ops import *  # noqa: F403
