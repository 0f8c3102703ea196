// RUN: tilewright-opt %s --lower-to=placed --target=sm_90a > %t
// RUN: FileCheck %s < %t
// RUN: tilewright-opt %t --lower-to=ptx | FileCheck %s --check-prefix=PTX
!halves = !tw.global<tensor<?x?xf16>>
!numbers = !tw.global<tensor<?xi32>>
!floats = !tw.global<tensor<?x?xf32>>
!operand = tensor<128x128xf16>
!acc = tensor<128x128xf32>

// A warpgroup loads the row numbers for itself, and fills each slot with the rows and with a tile from TMA.
// CHECK-NOT:  "tw.gather"
// CHECK:      "tw.wgmma"{{.*}} : (!tw.shared
// CHECK:      tw.role = "compute"
// CHECK:      %[[ROWS:.*]] = "tw.load"{{.*}} -> tensor<128xi32
// CHECK:      scf.for
// CHECK:      "tw.acquire"
// CHECK:      "tw.async_gather"(%{{.*}}, %{{.*}}, %[[ROWS]], %{{.*}}) {columns = 128
// CHECK:      "tw.tma_load"
// CHECK-NEXT: "tw.commit"
// CHECK:      tw.role = "load", tw.warps = array<i64: 8, 4>

// Each thread fences its own copies, one turn late.
// PTX: cp.async.cg.shared.global
// PTX: cp.async.commit_group
// PTX: cp.async.wait_group 1
// PTX: fence.proxy.async
// PTX: mbarrier.arrive
func.func @gathered_operand(%x: !halves {tw.dense = 1, tw.aligned}, %numbers: !numbers, %out: !floats, %depth: i32) {
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %zeros = arith.constant dense<0.0> : !acc
  %rows = "tw.load"(%numbers, %c0) : (!numbers, i32) -> tensor<128xi32>
  %sum = scf.for %k = %c0 to %depth step %c128 iter_args(%acc = %zeros) -> !acc : i32 {
    %a = "tw.gather"(%x, %rows, %k) : (!halves, tensor<128xi32>, i32) -> !operand
    %b = "tw.load"(%x, %k, %c0) : (!halves, i32, i32) -> !operand
    %next = "tw.dot"(%a, %b, %acc) : (!operand, !operand, !acc) -> !acc
    scf.yield %next : !acc
  }
  "tw.store"(%out, %sum, %c0, %c0) : (!floats, !acc, i32, i32) -> ()
  return
}
