// DEFINE: %{nothing_else} = --implicit-check-not=tw.barrier --implicit-check-not=tw.proxy_fence --implicit-check-not=_wait
// RUN: tilewright-opt %s --target=sm_100a --insert-sync | FileCheck %s %{nothing_else}
!runs = tensor<512xf32, "registers 4:0*1, lanes 32:0*4, warps 4:0*128">
!strided = tensor<512xf32, "registers 4:0*128, lanes 32:0*1, warps 4:0*32">
!buffer = !tw.shared<tensor<512xf32>, {}>

// CHECK-LABEL: @a_read_by_other_threads_waits_at_a_barrier
func.func @a_read_by_other_threads_waits_at_a_barrier() {
  %c0 = arith.constant 0 : i32
  // CHECK:      "tw.store"
  // CHECK-NEXT: "tw.barrier"() :
  // CHECK-NEXT: "tw.load"
  %buffer = "tw.alloc"() {offset = 0} : () -> !buffer
  %ones = arith.constant dense<1.0> : !runs
  "tw.store"(%buffer, %ones, %c0) : (!buffer, !runs, i32) -> ()
  %read = "tw.load"(%buffer, %c0) : (!buffer, i32) -> !strided
  return
}

// CHECK-LABEL: @threads_that_read_their_own_writes_need_none
func.func @threads_that_read_their_own_writes_need_none() {
  %c0 = arith.constant 0 : i32
  %buffer = "tw.alloc"() {offset = 0} : () -> !buffer
  %ones = arith.constant dense<1.0> : !runs
  "tw.store"(%buffer, %ones, %c0) : (!buffer, !runs, i32) -> ()
  %read = "tw.load"(%buffer, %c0) : (!buffer, i32) -> !runs
  return
}

!bytes = tensor<512xf8E4M3FN, "registers 4:0*1, lanes 32:0*4, warps 4:0*128">
// CHECK-LABEL: @hazards_are_found_on_bytes_and_not_on_names
func.func @hazards_are_found_on_bytes_and_not_on_names() {
  %c0 = arith.constant 0 : i32
  // CHECK:      "tw.load"
  // CHECK-NEXT: "tw.store"
  // CHECK-NEXT: "tw.barrier"
  // CHECK-NEXT: "tw.store"
  %wide = "tw.alloc"() {offset = 0} : () -> !buffer
  %inside = "tw.alloc"() {offset = 1536} : () -> !tw.shared<tensor<512xf8E4M3FN>, {}>
  %beyond = "tw.alloc"() {offset = 2048} : () -> !tw.shared<tensor<512xf8E4M3FN>, {}>
  %ones = arith.constant dense<1.0> : !bytes
  %read = "tw.load"(%wide, %c0) : (!buffer, i32) -> !runs
  "tw.store"(%beyond, %ones, %c0) : (!tw.shared<tensor<512xf8E4M3FN>, {}>, !bytes, i32) -> ()
  "tw.store"(%inside, %ones, %c0) : (!tw.shared<tensor<512xf8E4M3FN>, {}>, !bytes, i32) -> ()
  return
}

// CHECK-LABEL: @the_next_iteration_waits_for_this_ones_reads
func.func @the_next_iteration_waits_for_this_ones_reads(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  // CHECK:      scf.for
  // CHECK-NEXT: "tw.barrier"
  // CHECK-NEXT: "tw.store"
  // CHECK-NEXT: "tw.barrier"
  // CHECK-NEXT: "tw.load"
  %buffer = "tw.alloc"() {offset = 0} : () -> !buffer
  %ones = arith.constant dense<1.0> : !runs
  scf.for %i = %c0 to %n step %c1 : i32 {
    "tw.store"(%buffer, %ones, %c0) : (!buffer, !runs, i32) -> ()
    %read = "tw.load"(%buffer, %c0) : (!buffer, i32) -> !strided
  }
  return
}

// CHECK-LABEL: @a_loops_own_barrier_serves_for_what_came_before
func.func @a_loops_own_barrier_serves_for_what_came_before(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  // CHECK:      "tw.load"
  // CHECK-NEXT: scf.for
  // CHECK-NEXT: "tw.barrier"
  // CHECK-NEXT: "tw.store"
  // CHECK-NEXT: "tw.barrier"
  %buffer = "tw.alloc"() {offset = 0} : () -> !buffer
  %ones = arith.constant dense<1.0> : !runs
  %first = "tw.load"(%buffer, %c0) : (!buffer, i32) -> !strided
  scf.for %i = %c0 to %n step %c1 : i32 {
    "tw.store"(%buffer, %ones, %c0) : (!buffer, !runs, i32) -> ()
    %read = "tw.load"(%buffer, %c0) : (!buffer, i32) -> !strided
  }
  return
}

!staging = !tw.shared<tensor<512xf32>, {width = 256}>
// CHECK-LABEL: @a_tma_store_follows_a_fence_and_ends_before_the_block
func.func @a_tma_store_follows_a_fence_and_ends_before_the_block(
    %out: !tw.global<tensor<?xf32>> {tw.dense = 0, tw.aligned}) {
  %c0 = arith.constant 0 : i32
  // CHECK:      "tw.store"
  // CHECK-NEXT: "tw.proxy_fence"
  // CHECK-NEXT: "tw.barrier"
  // CHECK-NEXT: "tw.tma_store"
  // CHECK-NEXT: "tw.store_commit"
  // CHECK-NEXT: "tw.store_wait"() {pending = 0
  %buffer = "tw.alloc"() {offset = 0} : () -> !staging
  %ones = arith.constant dense<1.0> : !runs
  "tw.store"(%buffer, %ones, %c0) : (!staging, !runs, i32) -> ()
  "tw.tma_store"(%out, %buffer, %c0) : (!tw.global<tensor<?xf32>>, !staging, i32) -> ()
  return
}

// CHECK-LABEL: @a_barrier_before_the_fence_serves_threads_but_not_tma
func.func @a_barrier_before_the_fence_serves_threads_but_not_tma(
    %out: !tw.global<tensor<?xf32>> {tw.dense = 0, tw.aligned}) {
  %c0 = arith.constant 0 : i32
  // CHECK:      "tw.store"
  // CHECK-NEXT: "tw.barrier"
  // CHECK-NEXT: "tw.proxy_fence"
  // CHECK-NEXT: "tw.load"
  // CHECK-NEXT: "tw.barrier"
  // CHECK-NEXT: "tw.tma_store"
  // CHECK-NEXT: "tw.store_commit"
  // CHECK-NEXT: "tw.store_wait"
  %buffer = "tw.alloc"() {offset = 0} : () -> !staging
  %ones = arith.constant dense<1.0> : !runs
  "tw.store"(%buffer, %ones, %c0) : (!staging, !runs, i32) -> ()
  "tw.barrier"() : () -> ()
  "tw.proxy_fence"() : () -> ()
  %read = "tw.load"(%buffer, %c0) : (!staging, i32) -> !strided
  "tw.tma_store"(%out, %buffer, %c0) : (!tw.global<tensor<?xf32>>, !staging, i32) -> ()
  return
}

// CHECK-LABEL: @a_newer_store_stays_in_flight
func.func @a_newer_store_stays_in_flight(%out: !tw.global<tensor<?xf32>> {tw.dense = 0, tw.aligned}) {
  %c0 = arith.constant 0 : i32
  %c512 = arith.constant 512 : i32
  // CHECK:      "tw.store_wait"() {pending = 1
  // CHECK-NEXT: "tw.barrier"
  // CHECK-NEXT: "tw.store"
  // CHECK-NEXT: "tw.store_wait"() {pending = 0
  %older = "tw.alloc"() {offset = 0} : () -> !staging
  %newer = "tw.alloc"() {offset = 2048} : () -> !staging
  %ones = arith.constant dense<1.0> : !runs
  "tw.tma_store"(%out, %older, %c0) : (!tw.global<tensor<?xf32>>, !staging, i32) -> ()
  "tw.store_commit"() : () -> ()
  "tw.tma_store"(%out, %newer, %c512) : (!tw.global<tensor<?xf32>>, !staging, i32) -> ()
  "tw.store_commit"() : () -> ()
  "tw.store"(%older, %ones, %c0) : (!staging, !runs, i32) -> ()
  return
}

!cells = tensor<128x4xf32, "registers 4:1*1, lanes 32:0*1, warps 4:0*32">
// CHECK-LABEL: @tmem_accesses_finish_before_the_next_and_before_the_free
func.func @tmem_accesses_finish_before_the_next_and_before_the_free() {
  %c0 = arith.constant 0 : i32
  // CHECK:      "tw.region_alloc"
  // CHECK:      "tw.barrier"() {tmem}
  // CHECK:      "tw.store"
  // CHECK-NEXT: "tw.tmem_wait"() {stores}
  // CHECK-NEXT: "tw.load"
  // CHECK-NEXT: "tw.tmem_wait"() :
  // CHECK-NEXT: "tw.barrier"() {tmem}
  // CHECK-NEXT: "tw.region_free"
  %region = "tw.new_region"() {columns = 32, offset = 0} : () -> !tw.region
  "tw.region_alloc"(%region) : (!tw.region) -> ()
  "tw.relinquish"() : () -> ()
  %buffer = "tw.carve"(%region) : (!tw.region) -> !tw.tmem<tensor<128x4xf32>, {}>
  %ones = arith.constant dense<1.0> : !cells
  "tw.store"(%buffer, %ones, %c0, %c0) : (!tw.tmem<tensor<128x4xf32>, {}>, !cells, i32, i32) -> ()
  %read = "tw.load"(%buffer, %c0, %c0) : (!tw.tmem<tensor<128x4xf32>, {}>, i32, i32) -> !cells
  "tw.region_free"(%region) : (!tw.region) -> ()
  return
}
