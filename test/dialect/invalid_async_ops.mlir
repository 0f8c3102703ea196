// RUN: tilewright-opt %s --split-input-file --verify-diagnostics

// Each case breaks one rule of an op on buffers, rings, copies or MMAs.

func.func @swizzled_buffer_off_its_pattern() {
  // expected-error @below {{tw.alloc: a shared buffer's offset and stride must be non-negative multiples of its alignment}}
  %0 = "tw.alloc"() {offset = 512} : () -> !tw.shared<tensor<64x64xf16>, {swizzle = 128}>
  return
}

// -----
func.func @buffer_before_the_arena() {
  // expected-error @below {{tw.alloc: a shared buffer's offset and stride must be non-negative multiples of its alignment}}
  %0 = "tw.alloc"() {offset = -16} : () -> !tw.shared<tensor<8xf32>, {}>
  return
}

// -----
func.func @reinterpret_as_more_bytes(%source: !tw.shared<tensor<64xf16>, {}>) {
  // expected-error @below {{tw.reinterpret: both buffers must be row-major, unswizzled and of one size, or have the same swizzled rows}}
  %0 = "tw.reinterpret"(%source) : (!tw.shared<tensor<64xf16>, {}>) -> !tw.shared<tensor<64xf32>, {}>
  return
}

// -----
func.func @reinterpret_a_swizzled_buffer(%source: !tw.shared<tensor<64x64xf16>, {swizzle = 128}>) {
  // expected-error @below {{tw.reinterpret: both buffers must be row-major, unswizzled and of one size, or have the same swizzled rows}}
  %0 = "tw.reinterpret"(%source) : (!tw.shared<tensor<64x64xf16>, {swizzle = 128}>) -> !tw.shared<tensor<4096xf16>, {}>
  return
}

// -----
func.func @ring_without_stages() {
  // expected-error @below {{tw.new_ring: there must be 1 to 32 stages and no fewer than `least`, and the offset must be a non-negative multiple of 8}}
  %0 = "tw.new_ring"() {stages = 0} : () -> !tw.ring
  return
}

// -----
func.func @ring_with_too_many_stages() {
  // expected-error @below {{tw.new_ring: there must be 1 to 32 stages and no fewer than `least`, and the offset must be a non-negative multiple of 8}}
  %0 = "tw.new_ring"() {stages = 33} : () -> !tw.ring
  return
}

// -----
func.func @ring_below_its_least() {
  // expected-error @below {{tw.new_ring: there must be 1 to 32 stages and no fewer than `least`, and the offset must be a non-negative multiple of 8}}
  %0 = "tw.new_ring"() {stages = 2, least = 3} : () -> !tw.ring
  return
}

// -----
func.func @ring_between_words() {
  // expected-error @below {{tw.new_ring: there must be 1 to 32 stages and no fewer than `least`, and the offset must be a non-negative multiple of 8}}
  %0 = "tw.new_ring"() {stages = 2, offset = 4} : () -> !tw.ring
  return
}

// -----
func.func @stage_of_a_single_buffer(%slot: !tw.slot) {
  %single = "tw.alloc"() : () -> !tw.shared<tensor<64x64xf16>, {swizzle = 128}>
  // expected-error @below {{tw.stage: the source must be declared with a ring, and the view must have its type}}
  %0 = "tw.stage"(%single, %slot) : (!tw.shared<tensor<64x64xf16>, {swizzle = 128}>, !tw.slot) -> !tw.shared<tensor<64x64xf16>, {swizzle = 128}>
  return
}

// -----
func.func @stage_of_another_type() {
  %ring = "tw.new_ring"() {stages = 2} : () -> !tw.ring
  %all = "tw.alloc"(%ring) : (!tw.ring) -> !tw.shared<tensor<64x64xf16>, {swizzle = 128}>
  %slot = "tw.acquire"(%ring) : (!tw.ring) -> !tw.slot
  // expected-error @below {{tw.stage: the source must be declared with a ring, and the view must have its type}}
  %0 = "tw.stage"(%all, %slot) : (!tw.shared<tensor<64x64xf16>, {swizzle = 128}>, !tw.slot) -> !tw.shared<tensor<64x64xf16>, {}>
  return
}

// -----
func.func @tma_store_of_another_type(%memory: !tw.global<tensor<?x?xf32>>, %buffer: !tw.shared<tensor<64x64xf16>, {swizzle = 128}>, %offset0: i32, %offset1: i32) {
  // expected-error @below {{tw.tma_store: the tensor and the buffer must agree in element type and rank, with one offset for each axis}}
  "tw.tma_store"(%memory, %buffer, %offset0, %offset1) : (!tw.global<tensor<?x?xf32>>, !tw.shared<tensor<64x64xf16>, {swizzle = 128}>, i32, i32) -> ()
  return
}

// -----
func.func @tma_store_with_too_few_offsets(%memory: !tw.global<tensor<?x?xf16>>, %buffer: !tw.shared<tensor<64x64xf16>, {swizzle = 128}>, %offset0: i32) {
  // expected-error @below {{tw.tma_store: the tensor and the buffer must agree in element type and rank, with one offset for each axis}}
  "tw.tma_store"(%memory, %buffer, %offset0) : (!tw.global<tensor<?x?xf16>>, !tw.shared<tensor<64x64xf16>, {swizzle = 128}>, i32) -> ()
  return
}

// -----
func.func @tma_store_larger_than_its_buffer(%memory: !tw.global<tensor<?x?xf16>>, %buffer: !tw.shared<tensor<64x64xf16>, {swizzle = 128}>, %offset0: i32, %offset1: i32) {
  // expected-error @below {{tw.tma_store: the shape must lie inside the buffer}}
  "tw.tma_store"(%memory, %buffer, %offset0, %offset1) {shape = array<i64: 65, 64>} : (!tw.global<tensor<?x?xf16>>, !tw.shared<tensor<64x64xf16>, {swizzle = 128}>, i32, i32) -> ()
  return
}

// -----
func.func @tma_load_outside_a_ring(%memory: !tw.global<tensor<?x?xf16>>, %buffer: !tw.shared<tensor<64x64xf16>, {swizzle = 128}>, %offset0: i32, %offset1: i32) {
  // expected-error @below {{tw.tma_load: the buffer must be a `tw.stage` of a slot that comes straight from `tw.acquire`}}
  "tw.tma_load"(%memory, %buffer, %offset0, %offset1) : (!tw.global<tensor<?x?xf16>>, !tw.shared<tensor<64x64xf16>, {swizzle = 128}>, i32, i32) -> ()
  return
}

// -----
func.func @gather_with_an_offset_for_its_rows(%memory: !tw.global<tensor<?x?xf16>>, %buffer: !tw.shared<tensor<64x64xf16>, {swizzle = 128}>, %rows: tensor<64xi32>, %offset: i32) {
  // expected-error @below {{tw.async_gather: the tensor and the buffer must be matrices of one element type, with a vector of rows and one offset}}
  "tw.async_gather"(%memory, %buffer, %rows, %offset, %offset) {columns = 64} : (!tw.global<tensor<?x?xf16>>, !tw.shared<tensor<64x64xf16>, {swizzle = 128}>, tensor<64xi32>, i32, i32) -> ()
  return
}

// -----
func.func @gather_of_too_many_rows(%memory: !tw.global<tensor<?x?xf16>>, %buffer: !tw.shared<tensor<64x64xf16>, {swizzle = 128}>, %rows: tensor<72xi32>, %offset: i32) {
  // expected-error @below {{tw.async_gather: the rows and the columns must lie inside the buffer}}
  "tw.async_gather"(%memory, %buffer, %rows, %offset) {columns = 64} : (!tw.global<tensor<?x?xf16>>, !tw.shared<tensor<64x64xf16>, {swizzle = 128}>, tensor<72xi32>, i32) -> ()
  return
}

// -----
func.func @gather_outside_a_ring(%memory: !tw.global<tensor<?x?xf16>>, %buffer: !tw.shared<tensor<64x64xf16>, {swizzle = 128}>, %rows: tensor<64xi32>, %offset: i32) {
  // expected-error @below {{tw.async_gather: the buffer must be a `tw.stage` of a slot that comes straight from `tw.acquire`}}
  "tw.async_gather"(%memory, %buffer, %rows, %offset) {columns = 64} : (!tw.global<tensor<?x?xf16>>, !tw.shared<tensor<64x64xf16>, {swizzle = 128}>, tensor<64xi32>, i32) -> ()
  return
}

// -----
func.func @tma_load_into_a_full_slot(%memory: !tw.global<tensor<?x?xf16>>, %offset0: i32, %offset1: i32) {
  %ring = "tw.new_ring"() {stages = 2} : () -> !tw.ring
  %all = "tw.alloc"(%ring) : (!tw.ring) -> !tw.shared<tensor<64x64xf16>, {swizzle = 128}>
  %slot = "tw.wait"(%ring) : (!tw.ring) -> !tw.slot
  %one = "tw.stage"(%all, %slot) : (!tw.shared<tensor<64x64xf16>, {swizzle = 128}>, !tw.slot) -> !tw.shared<tensor<64x64xf16>, {swizzle = 128}>
  // expected-error @below {{tw.tma_load: the buffer must be a `tw.stage` of a slot that comes straight from `tw.acquire`}}
  "tw.tma_load"(%memory, %one, %offset0, %offset1) : (!tw.global<tensor<?x?xf16>>, !tw.shared<tensor<64x64xf16>, {swizzle = 128}>, i32, i32) -> ()
  return
}

// -----
func.func @too_many_pending_stores() {
  // expected-error @below {{tw.store_wait: `pending` must be from 0 to 7}}
  "tw.store_wait"() {pending = 8} : () -> ()
  return
}

// -----
func.func @wgmma_casts_its_result(%a: !tw.shared<tensor<64x64xf16>, {swizzle = 128}>, %b: !tw.shared<tensor<64x64xf16>, {swizzle = 128}>, %acc: tensor<64x64xf32>) {
  // expected-error @below {{tw.wgmma: the result must have the accumulator's type}}
  %0 = "tw.wgmma"(%a, %b, %acc) : (!tw.shared<tensor<64x64xf16>, {swizzle = 128}>, !tw.shared<tensor<64x64xf16>, {swizzle = 128}>, tensor<64x64xf32>) -> tensor<64x64xf16>
  return
}

// -----
func.func @wgmma_wait_drops_its_accumulator(%acc: tensor<64x64xf32>) {
  // expected-error @below {{tw.wgmma_wait: there must be a result of the accumulator's type, or neither}}
  "tw.wgmma_wait"(%acc) {pending = 0} : (tensor<64x64xf32>) -> ()
  return
}

// -----
!matrix = !tw.global<tensor<?x?xf16>>
!buffer = !tw.shared<tensor<64x64xf16>, {swizzle = 128}>
func.func @tma_store_in_uneven_bands(%memory: !matrix, %buffer: !buffer, %at: i32) {
  // expected-error @below {{tw.tma_store: bands must be multiples of 8 rows that divide a matrix whose last axis is dense}}
  "tw.tma_store"(%memory, %buffer, %at, %at) {band = 24} : (!matrix, !buffer, i32, i32) -> ()
  return
}

// -----
!buffer = !tw.shared<tensor<64xf16>, {}>
func.func @stage_in_a_slot_of_another_ring() {
  %ring = "tw.new_ring"() {stages = 2} : () -> !tw.ring
  %other = "tw.new_ring"() {stages = 2} : () -> !tw.ring
  %all = "tw.alloc"(%ring) : (!tw.ring) -> !buffer
  %slot = "tw.acquire"(%other) : (!tw.ring) -> !tw.slot
  // expected-error @below {{tw.stage: the slot must be one of the buffer's own ring}}
  %0 = "tw.stage"(%all, %slot) : (!buffer, !tw.slot) -> !buffer
  return
}

// -----
func.func @shift_past_the_warp() {
  %tile = arith.constant dense<0.0> : tensor<128xf32, "lanes 32:0*1, warps 4:0*32">
  // expected-error @below {{tw.shift_lanes: the result must have the source's type, and the distance must be from 1 to 31}}
  %0 = "tw.shift_lanes"(%tile) {distance = 32} : (tensor<128xf32, "lanes 32:0*1, warps 4:0*32">) -> tensor<128xf32, "lanes 32:0*1, warps 4:0*32">
  return
}

// -----
!matrix = !tw.global<tensor<?x?xf16>>
!buffer = !tw.shared<tensor<64x64xf16>, {swizzle = 128}>
func.func @tma_load_into_the_middle_of_a_swizzle(%memory: !matrix, %ring: !tw.ring, %at: i32) {
  %all = "tw.alloc"(%ring) : (!tw.ring) -> !buffer
  %slot = "tw.acquire"(%ring) : (!tw.ring) -> !tw.slot
  %one = "tw.stage"(%all, %slot) : (!buffer, !tw.slot) -> !buffer
  // expected-error @below {{tw.tma_load: a corner must leave the tile inside a swizzled matrix, and begin a panel and a multiple of 8 rows}}
  "tw.tma_load"(%memory, %one, %at, %at) {shape = array<i64: 16, 64>, corner = array<i64: 4, 0>} : (!matrix, !buffer, i32, i32) -> ()
  return
}

// -----
!matrix = !tw.global<tensor<?x?xf16>>
!buffer = !tw.shared<tensor<64x64xf16>, {swizzle = 128}>
func.func @tma_store_that_splits_a_panel(%memory: !matrix, %buffer: !buffer, %at: i32) {
  // expected-error @below {{tw.tma_store: `across` needs `band`, and must share the buffer's panels out evenly}}
  "tw.tma_store"(%memory, %buffer, %at, %at) {band = 16, across = 2} : (!matrix, !buffer, i32, i32) -> ()
  return
}

// -----
!a = tensor<64x16xf16>
!b = tensor<16x8xf16>
!acc = tensor<64x8xf32>
func.func @mma_sync_without_warps(%a: !a, %b: !b, %acc: !acc) {
  // expected-error @below {{tw.mma_sync: the result must have the accumulator's type, and `across` must be positive}}
  %0 = "tw.mma_sync"(%a, %b, %acc) {across = 0} : (!a, !b, !acc) -> !acc
  return
}
