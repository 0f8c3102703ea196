"""Wraps a few lines of PTX in a kernel, with the registers that most tests want already set."""

import numpy as np

from tilewright.simulator import TensorMap, run_ptx

SHARED_BYTES = 32768

_FRAME = """.version 8.8
.target {target}
.address_size 64
.extern .shared .align 1024 .b8 smem[];
{module}
.visible .entry test({parameters})
{{
.reg .pred %p<8>, %first, %warp0, %block0;
.reg .b16 %h<8>;
.reg .b32 %r<64>, %t, %warp, %lane, %b, %s, %mine, %bar;
.reg .b64 %d<8>, %arg<8>, %at<8>;
mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; shr.u32 %warp, %t, 5; and.b32 %lane, %t, 31;
setp.eq.u32 %first, %t, 0; setp.eq.u32 %warp0, %warp, 0; setp.eq.u32 %block0, %b, 0;
mov.u32 %s, smem; mad.lo.u32 %mine, %t, 4, %s; add.u32 %bar, %s, 32000;
{arguments}
{body}
ret;
}}
"""


def kernel(body, args=(), module="", target="sm_90a"):
    """`%argN` is argument N and `%atN` this thread's word of it; `%mine` is its word of shared memory `%s`."""
    parameters, arguments = [], []
    for n, arg in enumerate(args):
        if isinstance(arg, TensorMap):
            parameters.append(f".param .align 64 .b8 arg{n}[128]")
            arguments.append(f"cvta.param.u64 %arg{n}, arg{n};")
        else:
            parameters.append(f".param .u64 arg{n}")
            arguments.append(f"ld.param.u64 %arg{n}, [arg{n}]; mad.wide.u32 %at{n}, %t, 4, %arg{n};")
    return _FRAME.format(
        target=target, module=module, parameters=", ".join(parameters), arguments="\n".join(arguments), body=body
    )


def run(body, *args, module="", **options):
    launch = {"grid": 1, "block": 64, "shared_bytes": SHARED_BYTES, "strict": True} | options
    run_ptx(kernel(body, args, module), args=args, **launch)


def wait(parity=0, barrier="%bar"):
    attempt = f"mbarrier.try_wait.parity.shared.b64 done, [{barrier}], {parity}"
    return f"{{ .reg .pred done; again: {attempt}; @!done bra again; }}"


def words(count=64):
    return np.zeros(count, np.uint32)
