// RUN: tilewright-opt %s --split-input-file --verify-diagnostics

// Each case breaks one rule of an op that divides work, or views, reads or writes memory.

func.func @fourth_grid_axis() {
  // expected-error @below {{tw.program_id: the axis must be 0, 1 or 2}}
  %0 = "tw.program_id"() {axis = 3} : () -> i32
  return
}

// -----
func.func @tile_size_for_no_extent(%extent0: i32) {
  // expected-error @below {{tw.tile_count: there must be one positive tile size for each extent}}
  %0 = "tw.tile_count"(%extent0) {tile = array<i64: 8, 8>} : (i32) -> i32
  return
}

// -----
func.func @empty_tile(%extent0: i32) {
  // expected-error @below {{tw.tile_count: there must be one positive tile size for each extent}}
  %0 = "tw.tile_count"(%extent0) {tile = array<i64: 0>} : (i32) -> i32
  return
}

// -----
func.func @one_offset_for_two_extents(%number: i32, %extent0: i32, %extent1: i32) {
  // expected-error @below {{tw.tile_offsets: there must be one offset for each extent, and a positive band}}
  %0 = "tw.tile_offsets"(%number, %extent0, %extent1) {tile = array<i64: 8, 8>} : (i32, i32, i32) -> i32
  return
}

// -----
func.func @empty_band(%number: i32, %extent0: i32) {
  // expected-error @below {{tw.tile_offsets: there must be one offset for each extent, and a positive band}}
  %0 = "tw.tile_offsets"(%number, %extent0) {tile = array<i64: 8>, band = 0} : (i32, i32) -> i32
  return
}

// -----
func.func @dim_past_the_rank(%source: !tw.global<tensor<?x?xf16>>) {
  // expected-error @below {{tw.dim: the axis must be one of the tensor's}}
  %0 = "tw.dim"(%source) {axis = 2} : (!tw.global<tensor<?x?xf16>>) -> i32
  return
}

// -----
func.func @index_keeps_its_axis(%source: !tw.global<tensor<?x?xf16>>, %index: i32) {
  // expected-error @below {{tw.index: the view must have the tensor's element type and one axis fewer}}
  %0 = "tw.index"(%source, %index) {axis = 0} : (!tw.global<tensor<?x?xf16>>, i32) -> !tw.global<tensor<?x?xf16>>
  return
}

// -----
func.func @slice_changes_elements(%source: !tw.global<tensor<?x?xf16>>, %start: i32, %stop: i32) {
  // expected-error @below {{tw.slice: the view must have the tensor's element type and rank}}
  %0 = "tw.slice"(%source, %start, %stop) {axis = 0} : (!tw.global<tensor<?x?xf16>>, i32, i32) -> !tw.global<tensor<?x?xf32>>
  return
}

// -----
func.func @reorder_repeats_an_axis(%source: !tw.global<tensor<?x?xf16>>) {
  // expected-error @below {{tw.reorder: the order must name each axis once, and the view must have the tensor's type}}
  %0 = "tw.reorder"(%source) {order = array<i64: 1, 1>} : (!tw.global<tensor<?x?xf16>>) -> !tw.global<tensor<?x?xf16>>
  return
}

// -----
func.func @member_of_another_rank(%source: !tw.list<tensor<?xf16>>, %index: i32) {
  // expected-error @below {{tw.list_get: the tensor must have the list's element type and rank}}
  %0 = "tw.list_get"(%source, %index) : (!tw.list<tensor<?xf16>>, i32) -> !tw.global<tensor<?x?xf16>>
  return
}

// -----
func.func @load_with_too_few_offsets(%memory: !tw.global<tensor<?x?xf16>>, %offset0: i32) {
  // expected-error @below {{tw.load: the tile must have the memory's element type and rank, with one offset for each axis}}
  %0 = "tw.load"(%memory, %offset0) : (!tw.global<tensor<?x?xf16>>, i32) -> tensor<8x8xf16>
  return
}

// -----
func.func @load_of_another_rank(%memory: !tw.global<tensor<?x?xf16>>, %offset0: i32, %offset1: i32) {
  // expected-error @below {{tw.load: the tile must have the memory's element type and rank, with one offset for each axis}}
  %0 = "tw.load"(%memory, %offset0, %offset1) : (!tw.global<tensor<?x?xf16>>, i32, i32) -> tensor<8xf16>
  return
}

// -----
func.func @store_of_another_type(%memory: !tw.global<tensor<?x?xf16>>, %tile: tensor<8x8xf32>, %offset0: i32, %offset1: i32) {
  // expected-error @below {{tw.store: the tile must have the memory's element type and rank, with one offset for each axis}}
  "tw.store"(%memory, %tile, %offset0, %offset1) : (!tw.global<tensor<?x?xf16>>, tensor<8x8xf32>, i32, i32) -> ()
  return
}

// -----
func.func @atomic_add_of_bytes(%memory: !tw.global<tensor<?xi8>>, %tile: tensor<8xi8>, %offset0: i32) {
  // expected-error @below {{tw.atomic_add: the elements must be f16, bf16, f32, f64, i32 or i64}}
  "tw.atomic_add"(%memory, %tile, %offset0) : (!tw.global<tensor<?xi8>>, tensor<8xi8>, i32) -> ()
  return
}

// -----
func.func @scalar_of_another_type(%memory: !tw.global<tensor<?x?xf16>>, %offset0: i32, %offset1: i32) {
  // expected-error @below {{tw.load_scalar: the value must have the tensor's element type, with one offset for each axis}}
  %0 = "tw.load_scalar"(%memory, %offset0, %offset1) : (!tw.global<tensor<?x?xf16>>, i32, i32) -> f32
  return
}

// -----
func.func @scalar_with_too_few_offsets(%memory: !tw.global<tensor<?x?xf16>>, %offset0: i32) {
  // expected-error @below {{tw.load_scalar: the value must have the tensor's element type, with one offset for each axis}}
  %0 = "tw.load_scalar"(%memory, %offset0) : (!tw.global<tensor<?x?xf16>>, i32) -> f16
  return
}

// -----
func.func @gather_with_too_few_rows(%memory: !tw.global<tensor<?x?xf16>>, %rows: tensor<4xi32>, %offset0: i32) {
  // expected-error @below {{tw.gather: the tile must have the tensor's element type and rank, one i32 or i64 for each row, and the other offsets}}
  %0 = "tw.gather"(%memory, %rows, %offset0) : (!tw.global<tensor<?x?xf16>>, tensor<4xi32>, i32) -> tensor<8x8xf16>
  return
}

// -----
func.func @scatter_to_float_rows(%memory: !tw.global<tensor<?x?xf16>>, %rows: tensor<8xf32>, %tile: tensor<8x8xf16>, %offset0: i32) {
  // expected-error @below {{tw.scatter: the tile must have the tensor's element type and rank, one i32 or i64 for each row, and the other offsets}}
  "tw.scatter"(%memory, %rows, %tile, %offset0) : (!tw.global<tensor<?x?xf16>>, tensor<8xf32>, tensor<8x8xf16>, i32) -> ()
  return
}

// -----
func.func @transient_drops_an_axis(%t: !tw.global<tensor<?x?xf32>>, %c: i1) {
  // expected-error @below {{tw.transient: the view must have the tensor's type}}
  %0 = "tw.transient"(%t, %c) : (!tw.global<tensor<?x?xf32>>, i1) -> !tw.global<tensor<?xf32>>
  return
}

// -----
func.func @uneven_along_no_axis(%number: i32, %extent0: i32) {
  // expected-error @below {{tw.tile_offsets: `uneven` must be one of the axes}}
  %0 = "tw.tile_offsets"(%number, %extent0) {tile = array<i64: 8>, uneven = 1} : (i32, i32) -> i32
  return
}

// -----
func.func @parts_in_half_precision(%n: i32, %part: tensor<64xf16>) {
  // expected-error @below {{tw.join_parts: the numbers must be i32, and each part must have 32-bit elements and a sum of its own type}}
  %0:2 = "tw.join_parts"(%n, %n, %n, %n, %part) : (i32, i32, i32, i32, tensor<64xf16>) -> (i1, tensor<64xf16>)
  return
}
