// RUN: tilewright-opt %s --choose-schedule --lower-dots --assign-layouts --pipeline-loads --assign-roles --plan-loops | FileCheck %s
!halves = !tw.global<tensor<?x?xf16>>
!floats = !tw.global<tensor<?x?xf32>>
!rows = tensor<128x128xf16>
!sums = tensor<128x128xf32>

// CHECK-LABEL: @the_second_product_runs_beside_the_next_scores
func.func @the_second_product_runs_beside_the_next_scores(
    %x: !halves {tw.dense = 1, tw.aligned}, %out: !floats, %keys: i32) {
  // CHECK:      "tw.wgmma"{{.*}} {tw.place = {{[0-9]+}} : i64} : (!tw.shared
  // CHECK:      math.exp2 {{.*}} {tw.place
  // CHECK:      "tw.wgmma"{{.*}} {tw.late, tw.place = {{[0-9]+}} : i64} : (tensor
  %c0 = arith.constant 0 : i32
  %c128 = arith.constant 128 : i32
  %zeros = arith.constant dense<0.0> : !sums
  %q = "tw.load"(%x, %c0, %c0) : (!halves, i32, i32) -> !rows
  %sum = scf.for %n = %c0 to %keys step %c128 iter_args(%acc = %zeros) -> !sums : i32 {
    %k = "tw.load"(%x, %c128, %n) : (!halves, i32, i32) -> !rows
    %scores = "tw.dot"(%q, %k, %zeros) : (!rows, !rows, !sums) -> !sums
    %weights = math.exp2 %scores : !sums
    %rounded = arith.truncf %weights : !sums to !rows
    %v = "tw.load"(%x, %n, %c128) : (!halves, i32, i32) -> !rows
    %next = "tw.dot"(%rounded, %v, %acc) : (!rows, !rows, !sums) -> !sums
    scf.yield %next : !sums
  }
  "tw.store"(%out, %sum, %c0, %c0) : (!floats, !sums, i32, i32) -> ()
  return
}
