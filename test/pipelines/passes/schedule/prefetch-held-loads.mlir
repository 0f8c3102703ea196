// RUN: tilewright-opt %s --lower-to=async | tilewright-opt --place-tmem --place-shared --prefetch-held-loads | FileCheck %s
!halves = !tw.global<tensor<?x?xf16>>
!floats = !tw.global<tensor<?x?xf32>>
!queries = tensor<128x384xf16>
!keys = tensor<384x64xf16>
!sums = tensor<128x64xf32>

// Shared memory has room for only one slot of these queries.
// CHECK:      "tw.tma_prefetch"
// CHECK-NEXT: "tw.acquire"
// CHECK-NOT:  "tw.tma_prefetch"
func.func @wide_queries(%x: !halves {tw.dense = 1, tw.aligned}, %out: !floats, %rows: i32) {
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  %zeros = arith.constant dense<0.0> : !sums
  %first, %step = "tw.worker"() : () -> (i32, i32)
  %count = "tw.tile_count"(%rows) {tile = array<i64: 128>} : (i32) -> i32
  scf.for %number = %first to %count step %step : i32 {
    %m = "tw.tile_offsets"(%number, %rows) {tile = array<i64: 128>} : (i32, i32) -> i32
    %q = "tw.load"(%x, %m, %c0) : (!halves, i32, i32) -> !queries
    %sum = scf.for %n = %c0 to %rows step %c64 iter_args(%acc = %zeros) -> !sums : i32 {
      %k = "tw.load"(%x, %c0, %n) : (!halves, i32, i32) -> !keys
      %next = "tw.dot"(%q, %k, %acc) : (!queries, !keys, !sums) -> !sums
      scf.yield %next : !sums
    }
    "tw.store"(%out, %sum, %m, %c0) : (!floats, !sums, i32, i32) -> ()
  }
  return
}

// With two slots, the next tile's load runs ahead by itself.
// RUN: tilewright-opt %S/Inputs/chain.mlir --lower-to=async | tilewright-opt --place-tmem --place-shared --prefetch-held-loads \
// RUN:   | FileCheck %s --check-prefix=TWO --implicit-check-not=tw.tma_prefetch
// TWO: "tw.tma_load"
