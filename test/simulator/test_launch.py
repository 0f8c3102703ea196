"""Arguments, launch checks, unreadable PTX, printing, and what the seed changes."""

import ml_dtypes
import numpy as np
import pytest

from tilewright.core.errors import HazardError, LaunchError
from tilewright.simulator import TensorMap, run_ptx

from .snippets import kernel, run, wait, words


def test_a_pointer_is_the_first_element_of_any_view():
    data = np.arange(64, dtype=np.uint32)
    run("mad.wide.s32 %d0, %t, -4, %arg0; ld.u32 %r0, [%d0]; st.u32 [%at1], %r0;", data[::-1], out := words())
    assert out.tolist() == list(range(63, -1, -1))


def test_views_of_one_buffer_alias():
    data = words(65)
    with pytest.raises(HazardError, match="race on global"):
        run("ld.u32 %r0, [%at0]; st.u32 [%at1], %t;", data[:-1], data[1:])


def test_a_view_may_span_gigabytes_of_untouched_pages():
    rows = np.lib.stride_tricks.as_strided(np.zeros(2**31 + 64, np.uint16), (2, 64), (2**32, 2))
    run("mad.wide.u32 %d0, %t, 2, %arg0; st.u16 [%d0+4294967296], %t;", rows)
    assert rows.tolist() == [[0] * 64, list(range(64))]


def test_pointers_in_memory_need_their_arrays_to_be_reachable():
    arrays = [np.full(1, n, np.uint32) for n in (5, 9)]
    table, out = np.array([array.ctypes.data for array in arrays]), words()
    body = "mad.wide.u32 %d0, %warp, 8, %arg0; ld.u64 %d1, [%d0]; ld.u32 %r0, [%d1]; st.u32 [%at1], %r0;"
    run(body, table, out, reachable=arrays)
    assert out.tolist() == [5] * 32 + [9] * 32
    with pytest.raises(HazardError, match="out-of-bounds"):
        run(body, table, out)


def test_parameters_by_value_and_module_variables():
    ptx = """.const .align 4 .b8 table[8] = {1, 0, 0, 0, 200};
        .entry k(.param .align 4 .b8 pair[8], .param .s16 small, .param .u64 out) {
        .reg .b32 %r<4>; .reg .b64 %d;
        ld.param.u32 %r0, [pair+4]; ld.param.s16 %r1, [small]; ld.const.u32 %r2, [table+4]; mov.u32 %r3, %nctaid.y;
        ld.param.u64 %d, [out]; st.global.v4.u32 [%d], {%r0, %r1, %r2, %r3}; }"""
    run_ptx(ptx, grid=(1, 3), block=1, args=[np.int32([6, 7]).tobytes(), np.int16(-2), out := np.zeros(4, np.int32)])
    assert out.tolist() == [7, -2, 200, 3]


def test_a_module_variable_may_point_to_another():
    module = ".global .f32 values[2] = {1.0, 2.5}; .global .u64 second = generic(values)+4;"
    body = """ld.global.u64 %d0, [second]; createpolicy.fractional.L2::evict_last.b64 %d1, 1.0;
        prefetch.global.L2 [%d0]; ld.L2::cache_hint.f32 %r0, [%d0], %d1;
        mov.u64 %d0, values+4; ld.global.f32 %r1, [%d0+-4]; st.v2.f32 [%arg0], {%r0, %r1};"""
    run(body, out := np.zeros(2, np.float32), module=module)
    assert out.tolist() == [2.5, 1.0]


def test_fresh_memory_and_registers_hold_poison():
    out = np.zeros(256, ml_dtypes.bfloat16)
    run("ld.shared.u32 %r0, [%mine]; st.u32 [%at0], %r0; st.u32 [%at0+256], %r1;", out)
    assert np.isnan(out.astype("f4")).all()


def test_lanes_diverge_and_meet_again():
    body = """mov.u32 %r0, 0; mov.u32 %r1, %lane;
        loop: setp.eq.u32 %p0, %r1, 0; @%p0 bra done; add.u32 %r0, %r0, %r1; sub.u32 %r1, %r1, 1; bra loop;
        done: shfl.sync.bfly.b32 %r2, %r0, 31, 31, -1; st.u32 [%at0], %r2;"""
    run(body, out := words())
    assert out.tolist() == [n * (n + 1) // 2 for n in range(31, -1, -1)] * 2


def test_a_lane_may_spin_on_its_neighbour():
    body = """again: ld.acquire.cta.u32 %r0, [%arg0]; setp.ne.u32 %p0, %r0, %t; @%p0 bra again;
        add.u32 %r0, %r0, 1; st.release.cta.u32 [%arg0], %r0;"""
    run(body, turn := words(1))
    assert turn[0] == 64


def test_the_seed_decides_the_order_of_blocks_and_of_copies():
    def order(seed):
        run(
            "atom.add.u32 %r0, [%arg0], 1; mad.wide.u32 %d0, %r0, 4, %arg1; st.u32 [%d0], %b;",
            words(),
            out := words(4),
            grid=4,
            block=1,
            seed=seed,
        )
        return tuple(out)

    def second_copy_is_done(seed):
        copy = """mbarrier.init.shared.b64 [%bar+{0}], 1; mbarrier.arrive.expect_tx.shared.b64 _, [%bar+{0}], 16;
            cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [%s+{0}], [%arg0], 16, [%bar+{0}];"""
        body = f"""{copy.format(0)} {copy.format(16)} {wait()} mbarrier.test_wait.parity.shared.b64 %p0, [%bar+16], 0;
            selp.u32 %r0, 1, 0, %p0; st.u32 [%arg1], %r0; {wait(barrier="%bar+16")}"""
        run(body, words(), out := words(1), block=1, seed=seed)
        return out[0]

    assert order(1) == order(1) and len({order(seed) for seed in range(8)}) > 2
    assert {second_copy_is_done(seed) for seed in range(12)} == {0, 1}


def test_a_tensor_store_clips_rows_in_16_byte_units():
    whole = np.full((4, 64), 7, np.uint16)
    body = """cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%arg0, {0, 0}], [%s];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    run(body, TensorMap(whole[:3, :19], (8, 32)), block=1)
    assert np.array_equal(whole != 7, (np.arange(4) < 3)[:, None] & (np.arange(64) < 24))


def test_a_block_copies_to_its_neighbour():
    body = f"""st.shared.u32 [%mine], %b; fence.proxy.async; @%first mbarrier.init.shared.b64 [%bar], 1;
        fence.mbarrier_init.release.cluster; barrier.cluster.arrive; barrier.cluster.wait;
        xor.b32 %r9, %b, 1; mapa.shared::cluster.u32 %r8, %s, %r9;
        @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 256;
        @%first cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes
            [%r8+256], [%s], 256, [%r8+32000];
        {wait()} ld.shared.u32 %r0, [%mine+256]; mad.wide.u32 %d0, %b, 256, %at0; st.u32 [%d0], %r0;
        barrier.cluster.arrive; barrier.cluster.wait;"""
    run(body, out := words(128), grid=2, cluster=2)
    assert out.tolist() == [1] * 64 + [0] * 64


def test_both_blocks_of_a_pair_signal_the_even_ones_barrier():
    source, out = np.arange(128, dtype=np.uint32), words(128)
    body = f"""@%first mbarrier.init.shared.b64 [%bar], 1; fence.mbarrier_init.release.cluster;
        barrier.cluster.arrive; barrier.cluster.wait; and.b32 %r1, %bar, 0xFEFFFFFF; mul.lo.u32 %r2, %b, 64;
        @%first cp.async.bulk.tensor.1d.cta_group::2.shared::cluster.global.mbarrier::complete_tx::bytes
            [%s], [%arg0, {{%r2}}], [%r1];
        @!%block0 bra join; @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 512; {wait()}
        join: barrier.cluster.arrive; barrier.cluster.wait;
        ld.shared.u32 %r0, [%mine]; mad.wide.u32 %d0, %b, 256, %at1; st.u32 [%d0], %r0;"""
    run(body, TensorMap(source, (64,)), out, grid=2, cluster=2)
    assert np.array_equal(out, source)


def test_one_generic_access_may_reach_several_memories():
    body = """.local .b32 own; cvta.local.u64 %d0, own; cvt.u64.u32 %d1, %mine; cvta.shared.u64 %d1, %d1;
        setp.lt.u32 %p0, %lane, 9; setp.lt.u32 %p1, %lane, 20; setp.lt.u32 %p2, %lane, 27;
        selp.b64 %d2, %at0, %at1, %p2; selp.b64 %d2, %d1, %d2, %p1; selp.b64 %d2, %d0, %d2, %p0;
        st.u32 [%d2], %t; ld.u32 %r0, [%d2]; isspacep.shared %p3, %d2; @%p3 add.u32 %r0, %r0, 100;
        st.u32 [%at2], %r0;"""
    run(body, first := words(), second := words(), out := words(), block=32)
    assert out[:32].tolist() == [n + 100 * (9 <= n < 20) for n in range(32)]
    assert np.flatnonzero(first).tolist() == [*range(20, 27)] and np.flatnonzero(second).tolist() == [*range(27, 32)]


def test_warps_commit_and_wait_for_their_own_copies():
    body = """setp.ge.u32 %p0, %lane, 30; cp.async.ca.shared.global [%mine], [%at0], 4, %p0;
        @%warp0 cp.async.wait_all; @%warp0 ld.shared.u32 %r0, [%mine];
        @!%warp0 cp.async.wait_all; @!%warp0 ld.shared.u32 %r0, [%mine]; st.u32 [%at1], %r0;"""
    run(body, np.arange(64, dtype=np.uint32), out := words())
    assert out.tolist() == [n * (n % 32 < 30) for n in range(64)]


def test_tcgen05_scales_the_old_accumulator_and_spares_lanes():
    body = f"""@%warp0 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%s+16384], 32;
        mad.lo.u32 %r0, %t, 8, %s; st.shared.b64 [%r0], 0x3C003C003C003C00; fence.proxy.async;
        @%first mbarrier.init.shared.b64 [%bar], 1; bar.sync 0;
        ld.shared.u32 %r10, [%s+16384]; mad.lo.u32 %r11, %warp, 0x200000, %r10;
        tcgen05.st.sync.aligned.32x32b.x1.b32 [%r11], {{0f41000000}}; tcgen05.wait::st.sync.aligned; bar.sync 0;
        shr.u32 %r9, %s, 4; cvt.u64.u32 %d0, %r9; or.b64 %d0, %d0, 0x400000000000;
        @%first tcgen05.mma.cta_group::1.kind::f16 [%r10], %d0, %d0, 0x8022010, {{0, 5, 0, 0}}, 1, 2;
        @%first tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%bar]; {wait()}
        tcgen05.ld.sync.aligned.32x32b.x1.b32 {{%r0}}, [%r11]; tcgen05.wait::ld.sync.aligned; st.u32 [%at0], %r0;
        bar.sync 0; @%warp0 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r10, 32;"""
    run(body, out := np.zeros(128, np.float32), block=128, strict=False)
    assert out.tolist() == [8 if lane in (32, 34) else 8 / 4 - 16 for lane in range(128)]


def test_multicast_reaches_the_blocks_in_its_mask():
    source, out = np.arange(64, dtype=np.uint32), words(256)
    body = f"""@%first mbarrier.init.shared.b64 [%bar], 1; fence.mbarrier_init.release.cluster;
        barrier.cluster.arrive.relaxed; barrier.cluster.wait; and.pred %p0, %first, %block0;
        @%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster
            [%s], [%arg0], 256, [%bar], 13;
        setp.eq.u32 %p1, %b, 1; @%p1 ret; @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 256; {wait()}
        ld.shared.u32 %r0, [%mine]; mad.wide.u32 %d0, %b, 256, %at1; st.u32 [%d0], %r0;"""
    run(body, source, out, grid=4, cluster=4, sms=1)
    assert np.array_equal(out.reshape(4, 64), source * np.array([[1], [0], [1], [1]]))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("frobnicate.b32 %r0, %r1;", "line 16: cannot simulate frobnicate.b32"),
        ("bra end; tex.1d.v4.f32.s32 %r0, %r1; end:", "cannot simulate tex"),
        ("add.sideways.u32 %r0, %r1, %r2;", r"modifier \.sideways"),
        ("add.u32 %r0, %r1;", "3 operands"),
        ("add.u64 %r0, %r1, %r2;", r"cannot be written as \.u64"),
        ("add.u32 %r0, %r1, %nothing;", "line 16: '%nothing' is not a declared name"),
        ("bra nowhere;", "'nowhere' is not a declared name"),
        ("{", "ends inside a function"),
        ("call missing, ();", "cannot call missing"),
        ("trap;", "trapped.*PTX line 16"),
    ],
)
def test_ptx_that_cannot_run_is_named(body, message):
    with pytest.raises(LaunchError, match=message):
        run(body)


def test_damaged_ptx_gives_an_error_of_ours():
    ptx = kernel(f"@%first mbarrier.init.shared.b64 [%bar], 1; bar.sync 0; {wait(1)} st.u32 [%at0], %t;", [words()])
    random, refused = np.random.default_rng(0), 0
    for start in random.integers(len(ptx), size=300):
        try:
            run_ptx(ptx[:start] + ptx[start + 3 :], grid=1, block=64, args=[words()], shared_bytes=32768, patience=9999)
        except (LaunchError, HazardError):
            refused += 1
    assert refused > 200


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"block": 128}, LaunchError, "requires a block"),
        ({"block": 2048}, LaunchError, "limit of 1024"),
        ({"grid": 3}, LaunchError, "must divide"),
        ({"grid": 0}, LaunchError, "positive"),
        ({"cluster": 1}, LaunchError, "requires a cluster"),
        ({"shared_bytes": 232449}, LaunchError, "232448"),
        ({"args": []}, TypeError, "takes 1 arguments"),
        ({"args": [np.int64(1)]}, TypeError, "8 bytes"),
        ({"args": ["1"]}, TypeError, "is a str"),
        ({"args": [2**32]}, ValueError, "does not fit"),
    ],
)
def test_bad_launch(options, error, message):
    ptx, good = (
        ".entry k(.param .u32 n) .reqntid 64 .reqnctapercluster 2 { ret; }",
        {"grid": 2, "block": 64, "args": [1]},
    )
    run_ptx(ptx, **good)
    with pytest.raises(error, match=message):
        run_ptx(ptx, **good | options)


def test_a_cubin_is_not_taken_for_ptx():
    with pytest.raises(TypeError, match="ptx must be the text of a PTX module, not bytes"):
        run_ptx(b"\x7fELF", grid=1, block=32, args=[])
