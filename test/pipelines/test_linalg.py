"""Functions of linalg ops, imported and run against NumPy."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw

MAPS = """
#both = affine_map<(m, n) -> (m, n)>
!floats = tensor<?x?xf32>
!line = tensor<?xf32>
"""
LINEAR = Path(__file__).parents[2] / "examples" / "linear.mlir"
SOFTMAX = f"""{MAPS}
func.func @softmax(%x: !floats, %zeros: !line) -> (!floats, !line) {{
  %top = linalg.reduce {{ arith.maximumf }} ins(%x : !floats) outs(%zeros : !line) dimensions = [1]
  %tops = linalg.broadcast ins(%top : !line) outs(%x : !floats) dimensions = [1]
  %below = linalg.sub ins(%x, %tops : !floats, !floats) outs(%x : !floats) -> !floats
  %odds = linalg.exp ins(%below : !floats) outs(%x : !floats) -> !floats
  %total = linalg.reduce {{ arith.addf }} ins(%odds : !floats) outs(%zeros : !line) dimensions = [1]
  %totals = linalg.broadcast ins(%total : !line) outs(%x : !floats) dimensions = [1]
  %out = linalg.div ins(%odds, %totals : !floats, !floats) outs(%x : !floats) -> !floats
  return %out, %total : !floats, !line
}}
"""


def numbers(*shape, dtype=np.float16):
    return np.random.default_rng(sum(shape)).integers(-2, 3, shape).astype(dtype)


@pytest.mark.parametrize(("m", "n", "k"), [(150, 264, 72), (5, 3, 7)])
def test_a_product_takes_its_bias_and_gelu_as_an_epilogue(device, m, n, k):
    x, w, bias = numbers(m, k) / 4, numbers(n, k), numbers(n)
    kernel = tw.load_kernel(LINEAR)
    kernel(x, w, bias, out := np.empty((m, n), np.float16))
    z = x.astype(np.float64) @ w.T + bias
    assert_allclose(out, z * (1 + np.vectorize(math.erf)(z / math.sqrt(2))) / 2, rtol=2**-10, atol=4e-6)
    assert device.early_load in kernel.mlir("async") and kernel.mlir("tile").count("tw.tile_offsets") == 1


def test_reductions_that_are_broadcast_get_loops_of_their_own(device):
    x = numbers(9, 1100, dtype=np.float32)
    tw.load_kernel(SOFTMAX)(x, np.zeros(9, np.float32), out := np.empty_like(x), total := np.empty(9, np.float32))
    odds = np.exp(x.astype(np.float64) - 2)
    assert_allclose(total, odds.sum(1), rtol=1e-5)
    assert_allclose(out, odds / odds.sum(1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize(("operand", "total"), [("f16", "f32"), ("i8", "i32"), ("f32", "f32")])
def test_two_batched_products_with_static_sizes(device, operand, total):
    a, b, c = f"tensor<2x20x48x{operand}>", f"tensor<2x48x48x{operand}>", f"tensor<2x20x48x{total}>"
    kernel = tw.load_kernel(f"""
    func.func @twice(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      %first = linalg.batch_matmul ins(%a, %b : {a}, {b}) outs(%a : {a}) -> {a}
      %second = linalg.batch_matmul ins(%first, %b : {a}, {b}) outs(%c : {c}) -> {c}
      return %second : {c}
    }}""")
    narrow, wide = {"f16": (np.float16, np.float32), "i8": (np.int8, np.int32), "f32": (np.float32,) * 2}[operand]
    a, b, c = numbers(2, 20, 48, dtype=narrow), numbers(2, 48, 48, dtype=narrow), numbers(2, 20, 48, dtype=wide)
    kernel(a, b, c, out := np.empty_like(c))
    assert_array_equal(out, (a + a @ b).astype(wide) @ b + c)


def test_padding_does_not_reach_a_sum_through_a_computed_operand(device):
    kernel = tw.load_kernel(f"""{MAPS}
    func.func @shifted(%x: !floats, %by: f32, %start: !floats, %line: !line) -> (!floats, !line) {{
      %plus = linalg.generic {{indexing_maps = [#both, #both], iterator_types = ["parallel", "parallel"]}}
          ins(%x : !floats) outs(%x : !floats) {{
      ^bb0(%a: f32, %o: f32):
        %column = linalg.index 1 : index
        %number = arith.index_cast %column : index to i32
        %float = arith.sitofp %number : i32 to f32
        %some = arith.addf %a, %by : f32
        %r = arith.addf %some, %float : f32
        linalg.yield %r : f32
      }} -> !floats
      %square = linalg.matmul ins(%plus, %plus : !floats, !floats) outs(%start : !floats) -> !floats
      %sums = linalg.reduce {{ arith.addf }} ins(%plus : !floats) outs(%line : !line) dimensions = [0]
      return %square, %sums : !floats, !line
    }}""")
    x, line = numbers(10, 10, dtype=np.float32).T, np.ones(10, np.float32)
    kernel(x, 3.0, x, line, square := np.empty((10, 10), np.float32), sums := np.empty_like(line))
    plus = x + 3 + np.arange(10)
    assert_array_equal(square, plus @ plus + x)
    assert_array_equal(sums, plus.sum(0) + 1)


def test_linalg_ops_work_on_tiles_in_a_loop_over_an_index(device):
    kernel = tw.load_kernel("""
    !x = !tw.global<tensor<?x?xf16>>
    !out = !tw.global<tensor<?xf32>>
    !part = tensor<64x64xf16>
    !sums = tensor<64x64xf32>
    func.func @on_tiles(%x: !x {tw.dense = 1, tw.aligned}, %out: !out, %depth: i32) {
      %c0 = arith.constant 0 : index
      %c64 = arith.constant 64 : index
      %at = arith.constant 0 : i32
      %zero = arith.constant 0.0 : f32
      %stop = arith.index_cast %depth : i32 to index
      %empty = tensor.empty() : !sums
      %zeros = linalg.fill ins(%zero : f32) outs(%empty : !sums) -> !sums
      %total = scf.for %step = %c0 to %stop step %c64 iter_args(%acc = %zeros) -> !sums {
        %k = arith.index_cast %step : index to i32
        %a = "tw.load"(%x, %at, %k) : (!x, i32, i32) -> !part
        %b = "tw.load"(%x, %k, %at) : (!x, i32, i32) -> !part
        %next = linalg.matmul ins(%a, %b : !part, !part) outs(%acc : !sums) -> !sums
        scf.yield %next : !sums
      }
      %least = arith.constant dense<-999.0> : tensor<64xf32>
      %tops = linalg.reduce { arith.maximumf } ins(%total : !sums) outs(%least : tensor<64xf32>) dimensions = [1]
      "tw.store"(%out, %tops, %at) : (!out, tensor<64xf32>, i32) -> ()
      return
    }""")
    kernel[1](x := numbers(128, 128), out := np.empty(64, np.float32), 128)
    assert_array_equal(out, (x[:64].astype(np.float32) @ x[:, :64]).max(1))
    assert device.early_load in kernel.mlir("async")


def test_sizes_that_disagree_are_refused():
    with tw.simulate(), pytest.raises(ValueError, match=re.escape("bias has the shape (4,), and linear needs (3,)")):
        tw.load_kernel(LINEAR)(numbers(5, 8), numbers(3, 8), numbers(4), numbers(5, 3))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "%r = linalg.conv_2d ins(%x, %x : !t, !t) outs(%x : !t) -> !t",
            "linalg.conv_2d cannot be imported: each axis",
        ),
        ("%r = linalg.softmax dimension(1) ins(%x : !t) outs(%x : !t) -> !t", "linalg.softmax cannot be imported"),
    ],
)
def test_an_op_that_cannot_be_imported_is_named(line, message):
    with pytest.raises(tw.CompileError, match=message) as caught:
        tw.load_kernel(f"!t = tensor<?x?xf32>\nfunc.func @f(%x: !t) -> !t {{\n{line}\nreturn %r : !t\n}}")
    assert caught.value.span.line == 3
