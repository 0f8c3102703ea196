// RUN: tilewright-opt %s --split-loads | FileCheck %s
!halves = !tw.global<tensor<?x?xf16>>
!floats = !tw.global<tensor<?x?xf32>>
!half = tensor<64x64xf16>
!both = tensor<64x128xf16>
!sums = tensor<64x64xf32>

// CHECK-LABEL: @only_a_slice_that_is_an_operand_gets_a_load
func.func @only_a_slice_that_is_an_operand_gets_a_load(%x: !halves, %y: !halves, %out: !floats, %k: i32) {
  %zero = arith.constant dense<0.0> : !sums
  // CHECK:      %[[BOTH:.*]] = "tw.load"({{.*}} -> tensor<64x128xf16>
  // CHECK:      %[[COLUMN:.*]] = arith.addi
  // CHECK-NEXT: %[[SECOND:.*]] = "tw.load"({{.*}}, %[[COLUMN]]) {{.*}} -> tensor<64x64xf16>
  // CHECK-NEXT: "tw.extract"(%[[BOTH]])
  // CHECK-NEXT: "tw.dot"(%[[SECOND]], %[[SECOND]]
  %both = "tw.load"(%x, %k, %k) : (!halves, i32, i32) -> !both
  %first = "tw.extract"(%both) {offsets = array<i64: 0, 0>} : (!both) -> !half
  %second = "tw.extract"(%both) {offsets = array<i64: 0, 64>} : (!both) -> !half
  %product = "tw.dot"(%second, %second, %zero) : (!half, !half, !sums) -> !sums
  "tw.store"(%y, %first, %k, %k) : (!halves, !half, i32, i32) -> ()
  "tw.store"(%out, %product, %k, %k) : (!floats, !sums, i32, i32) -> ()
  return
}
