// RUN: tilewright-opt %s --split-input-file --verify-diagnostics

// Each case breaks one rule of an op on tensor memory.

func.func @region_of_96_columns() {
  // expected-error @below {{tw.new_region: the columns must be 32, 64, 128, 256 or 512, and the offset a non-negative multiple of 4}}
  %0 = "tw.new_region"() {columns = 96} : () -> !tw.region
  return
}

// -----
func.func @region_of_16_columns() {
  // expected-error @below {{tw.new_region: the columns must be 32, 64, 128, 256 or 512, and the offset a non-negative multiple of 4}}
  %0 = "tw.new_region"() {columns = 16} : () -> !tw.region
  return
}

// -----
func.func @region_address_between_words() {
  // expected-error @below {{tw.new_region: the columns must be 32, 64, 128, 256 or 512, and the offset a non-negative multiple of 4}}
  %0 = "tw.new_region"() {columns = 32, offset = 2} : () -> !tw.region
  return
}

// -----
func.func @buffer_past_its_region() {
  %region = "tw.new_region"() {columns = 64} : () -> !tw.region
  // expected-error @below {{tw.carve: the buffer must lie inside the columns of a `tw.new_region`}}
  %0 = "tw.carve"(%region) {column = 33} : (!tw.region) -> !tw.tmem<tensor<128x32xf32>, {}>
  return
}

// -----
func.func @buffer_before_its_region() {
  %region = "tw.new_region"() {columns = 64} : () -> !tw.region
  // expected-error @below {{tw.carve: the buffer must lie inside the columns of a `tw.new_region`}}
  %0 = "tw.carve"(%region) {column = -1} : (!tw.region) -> !tw.tmem<tensor<128x32xf32>, {}>
  return
}

// -----
func.func @copies_past_their_region() {
  %region = "tw.new_region"() {columns = 64} : () -> !tw.region
  %ring = "tw.new_ring"() {stages = 2} : () -> !tw.ring
  // expected-error @below {{tw.carve: the buffer must lie inside the columns of a `tw.new_region`}}
  %0 = "tw.carve"(%region, %ring) : (!tw.region, !tw.ring) -> !tw.tmem<tensor<128x33xf32>, {}>
  return
}

// -----
func.func @region_from_elsewhere(%region: !tw.region) {
  // expected-error @below {{tw.carve: the buffer must lie inside the columns of a `tw.new_region`}}
  %0 = "tw.carve"(%region) : (!tw.region) -> !tw.tmem<tensor<128x32xf32>, {}>
  return
}

// -----
func.func @full_buffer_in_the_upper_lanes() {
  %region = "tw.new_region"() {columns = 64} : () -> !tw.region
  // expected-error @below {{tw.carve: the lane must be 0, or 16 for a buffer of up to 64 rows}}
  %0 = "tw.carve"(%region) {lane = 16} : (!tw.region) -> !tw.tmem<tensor<128x32xf32>, {}>
  return
}

// -----
func.func @half_buffer_between_halves() {
  %region = "tw.new_region"() {columns = 64} : () -> !tw.region
  // expected-error @below {{tw.carve: the lane must be 0, or 16 for a buffer of up to 64 rows}}
  %0 = "tw.carve"(%region) {lane = 8} : (!tw.region) -> !tw.tmem<tensor<64x32xf32>, {}>
  return
}

// -----
func.func @mma_with_two_depths(%a: !tw.shared<tensor<128x16xf16>, {}>, %b: !tw.shared<tensor<32x64xf16>, {}>, %acc: !tw.tmem<tensor<128x64xf32>, {}>, %accumulate: i1) {
  // expected-error @below {{tw.mma: the shapes must be MxK, KxN and MxN}}
  "tw.mma"(%a, %b, %acc, %accumulate) : (!tw.shared<tensor<128x16xf16>, {}>, !tw.shared<tensor<32x64xf16>, {}>, !tw.tmem<tensor<128x64xf32>, {}>, i1) -> ()
  return
}

// -----
func.func @view_wider_than_its_source(%source: !tw.tmem<tensor<128x32xf32>, {}>) {
  // expected-error @below {{tw.reinterpret: a view in TMem must be a matrix with its source's rows, and no more columns}}
  %0 = "tw.reinterpret"(%source) : (!tw.tmem<tensor<128x32xf32>, {}>) -> !tw.tmem<tensor<128x128xf16>, {}>
  return
}
