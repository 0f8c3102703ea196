// RUN: tilewright-opt %s --choose-schedule | FileCheck %s

// CHECK-LABEL: @a_small_tile_gets_one_warpgroup
func.func @a_small_tile_gets_one_warpgroup() {
  // CHECK-SAME: attributes {tw.warps = 4 : i64}
  %tile = "tw.iota"() : () -> tensor<256xi32>
  return
}

// CHECK-LABEL: @a_larger_tile_gets_more_warps
func.func @a_larger_tile_gets_more_warps() {
  // CHECK-SAME: attributes {tw.warps = 8 : i64}
  %tile = "tw.iota"() : () -> tensor<8192xi32>
  return
}

// CHECK-LABEL: @a_tile_that_outgrows_a_block_gets_a_cluster
func.func @a_tile_that_outgrows_a_block_gets_a_cluster() {
  // CHECK-SAME: tw.cluster = 4
  %tile = "tw.iota"() : () -> tensor<65536xi32>
  return
}

// CHECK-LABEL: @the_authors_choice_is_kept
func.func @the_authors_choice_is_kept() attributes {tw.options = {warps = 2}} {
  // CHECK-SAME: tw.warps = 2
  %tile = "tw.iota"() : () -> tensor<8192xi32>
  return
}

!a = tensor<128x64xf16>
!b = tensor<64x128xf16>
!acc = tensor<128x128xf32>
// CHECK-LABEL: @a_dot_gets_a_warpgroup_for_each_64_rows_and_tiles_in_bands
func.func @a_dot_gets_a_warpgroup_for_each_64_rows_and_tiles_in_bands(%x: !tw.global<tensor<?x?xf16>>, %t: i32, %size: i32) {
  // CHECK-SAME: tw.warps = 8
  // CHECK:      "tw.tile_offsets"{{.*}}band = {{[0-9]+}}
  %m, %n = "tw.tile_offsets"(%t, %size, %size) {tile = array<i64: 128, 128>} : (i32, i32, i32) -> (i32, i32)
  %a = "tw.load"(%x, %m, %t) : (!tw.global<tensor<?x?xf16>>, i32, i32) -> !a
  %b = "tw.load"(%x, %t, %n) : (!tw.global<tensor<?x?xf16>>, i32, i32) -> !b
  %zeros = arith.constant dense<0.0> : !acc
  %sum = "tw.dot"(%a, %b, %zeros) : (!a, !b, !acc) -> !acc
  return
}
