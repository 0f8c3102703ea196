// One use of each op, for the reference. The tests check that all are here, and that all verify.

func.func private @add(%a: f32, %b: f32) -> f32 {
  %sum = arith.addf %a, %b : f32
  return %sum : f32
}

func.func private @load_elements(%memory: !tw.shared<tensor<1xi32>, {}>, %index0: i32) {
  %value = "tw.load_elements"(%memory, %index0) : (!tw.shared<tensor<1xi32>, {}>, i32) -> i32
  return
}

func.func private @store_elements(%memory: !tw.global<tensor<?xi32>>, %value: tensor<64xi32>, %index0: tensor<64xi32>) {
  "tw.store_elements"(%memory, %value, %index0) : (!tw.global<tensor<?xi32>>, tensor<64xi32>, tensor<64xi32>) -> ()
  return
}

func.func private @atomic(%memory: !tw.global<tensor<?xi32>>, %value: i32, %index0: i32) {
  %old = "tw.atomic"(%memory, %value, %index0) {kind = "add"} : (!tw.global<tensor<?xi32>>, i32, i32) -> i32
  return
}

func.func private @compare_and_swap(%memory: !tw.global<tensor<?x?xi32>>, %expected: i32, %value: i32, %index0: i32, %index1: i32) {
  %old = "tw.compare_and_swap"(%memory, %expected, %value, %index0, %index1)
      : (!tw.global<tensor<?x?xi32>>, i32, i32, i32, i32) -> i32
  return
}

func.func private @load(%memory: !tw.global<tensor<?xf32>>, %offset0: i32) {
  %tile = "tw.load"(%memory, %offset0) : (!tw.global<tensor<?xf32>>, i32) -> tensor<5xf32>
  return
}

func.func private @store(%memory: !tw.global<tensor<?xf32>>, %tile: tensor<5xf32>, %offset0: i32) {
  "tw.store"(%memory, %tile, %offset0) : (!tw.global<tensor<?xf32>>, tensor<5xf32>, i32) -> ()
  return
}

func.func private @atomic_add(%memory: !tw.global<tensor<?xi32>>, %tile: tensor<64xi32>, %offset0: i32) {
  "tw.atomic_add"(%memory, %tile, %offset0) : (!tw.global<tensor<?xi32>>, tensor<64xi32>, i32) -> ()
  return
}

func.func private @load_scalar(%memory: !tw.global<tensor<?xi32>>, %offset0: i32) {
  %value = "tw.load_scalar"(%memory, %offset0) : (!tw.global<tensor<?xi32>>, i32) -> i32
  return
}

func.func private @gather(%memory: !tw.global<tensor<?x?xf16>>, %rows: tensor<128xi32>, %offset0: i32) {
  %tile = "tw.gather"(%memory, %rows, %offset0)
      : (!tw.global<tensor<?x?xf16>>, tensor<128xi32>, i32) -> tensor<128x128xf16>
  return
}

func.func private @scatter(%memory: !tw.global<tensor<?x?xbf16>>, %rows: tensor<128xi32>, %tile: tensor<128x256xbf16>, %offset0: i32) {
  "tw.scatter"(%memory, %rows, %tile, %offset0)
      : (!tw.global<tensor<?x?xbf16>>, tensor<128xi32>, tensor<128x256xbf16>, i32) -> ()
  return
}

func.func private @barrier() {
  "tw.barrier"() : () -> ()
  return
}

func.func private @proxy_fence() {
  "tw.proxy_fence"() : () -> ()
  return
}

func.func private @alloc() {
  %buffer = "tw.alloc"() : () -> !tw.tmem<tensor<512xf32>, {}>
  return
}

func.func private @reinterpret(%source: !tw.shared<tensor<128x64xf16>, {dense = 0, swizzle = 128}>) {
  %view = "tw.reinterpret"(%source)
      : (!tw.shared<tensor<128x64xf16>, {dense = 0, swizzle = 128}>)
      -> !tw.shared<tensor<64x128xf16>, {swizzle = 128}>
  return
}

func.func private @block_rank() {
  %rank = "tw.block_rank"() : () -> i32
  return
}

func.func private @all_gather(%source0: tensor<32xf32, "lanes 32, warps 8:0*1, blocks 4:0*8">) {
  %tile0 = "tw.all_gather"(%source0) {offset = 0}
      : (tensor<32xf32, "lanes 32, warps 8:0*1, blocks 4:0*8">) -> tensor<32xf32, "lanes 32:0*1, warps 8, blocks 4">
  return
}

func.func private @new_ring() {
  %ring = "tw.new_ring"() {stages = 4} : () -> !tw.ring
  return
}

func.func private @acquire(%ring: !tw.ring) {
  %slot = "tw.acquire"(%ring) : (!tw.ring) -> !tw.slot
  return
}

func.func private @wait(%ring: !tw.ring) {
  %slot = "tw.wait"(%ring) : (!tw.ring) -> !tw.slot
  return
}

func.func private @skip(%ring: !tw.ring) {
  "tw.skip"(%ring) : (!tw.ring) -> ()
  return
}

func.func private @commit(%ring: !tw.ring, %slot: !tw.slot) {
  "tw.commit"(%ring, %slot) : (!tw.ring, !tw.slot) -> ()
  return
}

func.func private @release(%ring: !tw.ring, %slot: !tw.slot) {
  "tw.release"(%ring, %slot) : (!tw.ring, !tw.slot) -> ()
  return
}

func.func private @no_slot() {
  %slot = "tw.no_slot"() : () -> !tw.slot
  return
}

func.func private @stage(%ring: !tw.ring) {
  %copies = "tw.alloc"(%ring) : (!tw.ring) -> !tw.shared<tensor<16x128xf32>, {}>
  %slot = "tw.acquire"(%ring) : (!tw.ring) -> !tw.slot
  %buffer = "tw.stage"(%copies, %slot)
      : (!tw.shared<tensor<16x128xf32>, {}>, !tw.slot) -> !tw.shared<tensor<16x128xf32>, {}>
  return
}

func.func private @tma_load(%memory: !tw.global<tensor<?x?xf32>>, %ring: !tw.ring, %row: i32, %column: i32) {
  %copies = "tw.alloc"(%ring) : (!tw.ring) -> !tw.shared<tensor<16x128xf32>, {}>
  %slot = "tw.acquire"(%ring) : (!tw.ring) -> !tw.slot
  %buffer = "tw.stage"(%copies, %slot)
      : (!tw.shared<tensor<16x128xf32>, {}>, !tw.slot) -> !tw.shared<tensor<16x128xf32>, {}>
  "tw.tma_load"(%memory, %buffer, %row, %column)
      : (!tw.global<tensor<?x?xf32>>, !tw.shared<tensor<16x128xf32>, {}>, i32, i32) -> ()
  return
}

func.func private @async_load(%memory: !tw.global<tensor<?x?xf32>>, %ring: !tw.ring, %row: i32, %column: i32) {
  %copies = "tw.alloc"(%ring) : (!tw.ring) -> !tw.shared<tensor<16x128xf32>, {}>
  %slot = "tw.acquire"(%ring) : (!tw.ring) -> !tw.slot
  %buffer = "tw.stage"(%copies, %slot)
      : (!tw.shared<tensor<16x128xf32>, {}>, !tw.slot) -> !tw.shared<tensor<16x128xf32>, {}>
  "tw.async_load"(%memory, %buffer, %row, %column)
      : (!tw.global<tensor<?x?xf32>>, !tw.shared<tensor<16x128xf32>, {}>, i32, i32) -> ()
  return
}

func.func private @async_gather(%memory: !tw.global<tensor<?x?xf16>>, %ring: !tw.ring, %rows: tensor<128xi32, "registers 16:0*8, lanes 16 2:0*1, warps 4:0*2">, %column: i32) {
  %copies = "tw.alloc"(%ring) : (!tw.ring) -> !tw.shared<tensor<128x128xf16>, {swizzle = 128}>
  %slot = "tw.acquire"(%ring) : (!tw.ring) -> !tw.slot
  %buffer = "tw.stage"(%copies, %slot)
      : (!tw.shared<tensor<128x128xf16>, {swizzle = 128}>, !tw.slot) -> !tw.shared<tensor<128x128xf16>, {swizzle = 128}>
  "tw.async_gather"(%memory, %buffer, %rows, %column) {columns = 128}
      : (!tw.global<tensor<?x?xf16>>, !tw.shared<tensor<128x128xf16>, {swizzle = 128}>,
         tensor<128xi32, "registers 16:0*8, lanes 16 2:0*1, warps 4:0*2">, i32) -> ()
  return
}

func.func private @tma_store(%memory: !tw.global<tensor<?xf32>>, %buffer: !tw.shared<tensor<512xf32>, {width = 256}>, %offset0: i32) {
  "tw.tma_store"(%memory, %buffer, %offset0)
      : (!tw.global<tensor<?xf32>>, !tw.shared<tensor<512xf32>, {width = 256}>, i32) -> ()
  return
}

func.func private @store_commit() {
  "tw.store_commit"() : () -> ()
  return
}

func.func private @store_wait() {
  "tw.store_wait"() {pending = 0} : () -> ()
  return
}

func.func private @print(%value0: i32) {
  "tw.print"(%value0) {text = "programs"} : (i32) -> ()
  return
}

func.func private @assert(%condition: i1) {
  "tw.assert"(%condition) {message = "unreachable"} : (i1) -> ()
  return
}

func.func private @program_id() {
  %value = "tw.program_id"() {axis = 0} : () -> i32
  return
}

func.func private @num_programs() {
  %value = "tw.num_programs"() {axis = 0} : () -> i32
  return
}

func.func private @worker() {
  %number, %count = "tw.worker"() : () -> (i32, i32)
  return
}

func.func private @next_tile() {
  %number = "tw.next_tile"() {counter = 1} : () -> i32
  return
}

func.func private @grid_arrive() {
  "tw.grid_arrive"() : () -> ()
  return
}

func.func private @grid_wait() {
  "tw.grid_wait"() {phase = 1} : () -> ()
  return
}

func.func private @tile_count(%extent0: i32) {
  %count = "tw.tile_count"(%extent0) {tile = array<i64: 1>} : (i32) -> i32
  return
}

func.func private @tile_offsets(%number: i32, %extent0: i32) {
  %offset0 = "tw.tile_offsets"(%number, %extent0) {tile = array<i64: 1>} : (i32, i32) -> i32
  return
}

func.func private @broadcast(%source: tensor<5xi32, "lanes 8:0*1 4, warps 4">) {
  %tile = "tw.broadcast"(%source)
      : (tensor<5xi32, "lanes 8:0*1 4, warps 4">) -> tensor<5xi32, "lanes 8:0*1 4, warps 4">
  return
}

func.func private @reshape(%source: tensor<64xi32>) {
  %tile = "tw.reshape"(%source) : (tensor<64xi32>) -> tensor<8x8xi32>
  return
}

func.func private @permute(%source: tensor<8x8xi32>) {
  %tile = "tw.permute"(%source) {order = array<i64: 1, 0>} : (tensor<8x8xi32>) -> tensor<8x8xi32>
  return
}

func.func private @extract(%source: tensor<32xf32>) {
  %tile = "tw.extract"(%source) {offsets = array<i64: 0>} : (tensor<32xf32>) -> tensor<1xf32>
  return
}

func.func private @concat(%source: tensor<32xf32>, %second: tensor<32xf32>) {
  %tile = "tw.concat"(%source, %second) {axis = 0} : (tensor<32xf32>, tensor<32xf32>) -> tensor<64xf32>
  return
}

func.func private @convert(%source: tensor<128xi32, "lanes 32:0*1, warps 4:0*32 2">) {
  %tile = "tw.convert"(%source)
      : (tensor<128xi32, "lanes 32:0*1, warps 4:0*32 2">)
      -> tensor<128xi32, "registers 8:0*16, lanes 16 2:0*1, warps 8:0*2">
  return
}

func.func private @repack(%source: tensor<16x8x32xi16>) {
  %tile = "tw.repack"(%source) : (tensor<16x8x32xi16>) -> tensor<16x8x16xi32>
  return
}

func.func private @reduce(%source0: tensor<65536xf32, "registers 4:0*1 16:0*1024, lanes 32:0*4, warps 8:0*128, blocks 4:0*16384">) {
  %tile0 = "tw.reduce"(%source0) {axis = 0, combine = @add}
      : (tensor<65536xf32, "registers 4:0*1 16:0*1024, lanes 32:0*4, warps 8:0*128, blocks 4:0*16384">)
      -> tensor<32xf32, "lanes 32, warps 8:0*1, blocks 4:0*8">
  return
}

func.func private @scan(%source0: tensor<5xf32>) {
  %tile0 = "tw.scan"(%source0) {axis = 0, combine = @add} : (tensor<5xf32>) -> tensor<5xf32>
  return
}

func.func private @shift_lanes(%source: tensor<5xf32, "lanes 8:0*1 4, warps 4">) {
  %tile = "tw.shift_lanes"(%source) {distance = 1}
      : (tensor<5xf32, "lanes 8:0*1 4, warps 4">) -> tensor<5xf32, "lanes 8:0*1 4, warps 4">
  return
}

func.func private @combine(%source0: tensor<5xf32, "lanes 8:0*1 4, warps 4">, %source1: tensor<5xf32, "lanes 8:0*1 4, warps 4">) {
  %tile0 = "tw.combine"(%source0, %source1) {axis = 0, combine = @add}
      : (tensor<5xf32, "lanes 8:0*1 4, warps 4">, tensor<5xf32, "lanes 8:0*1 4, warps 4">)
      -> tensor<5xf32, "lanes 8:0*1 4, warps 4">
  return
}

func.func private @splat(%value: i32) {
  %tile = "tw.splat"(%value) : (i32) -> tensor<64xi32>
  return
}

func.func private @iota() {
  %tile = "tw.iota"() : () -> tensor<4xi32>
  return
}

func.func private @item(%source: tensor<1xf32>) {
  %value = "tw.item"(%source) : (tensor<1xf32>) -> f32
  return
}

func.func private @dot(%a: tensor<64x64xf16>, %b: tensor<64x64xf16>, %acc: tensor<64x64xf32>) {
  %tile = "tw.dot"(%a, %b, %acc) : (tensor<64x64xf16>, tensor<64x64xf16>, tensor<64x64xf32>) -> tensor<64x64xf32>
  return
}

func.func private @inline_ptx(%source0: tensor<16x8x4x4xi32>) {
  %value0 = "tw.inline_ptx"(%source0) {text = "lop3.b32 $0, $1, 0x000F000F, 0x64006400, 0xEA;"}
      : (tensor<16x8x4x4xi32>) -> tensor<16x8x4x4xi32>
  return
}

func.func private @new_region() {
  %region = "tw.new_region"() {columns = 32} : () -> !tw.region
  return
}

func.func private @carve() {
  %region = "tw.new_region"() {columns = 32} : () -> !tw.region
  %buffer = "tw.carve"(%region) : (!tw.region) -> !tw.tmem<tensor<128x4xf32>, {}>
  return
}

func.func private @region_alloc(%region: !tw.region) {
  "tw.region_alloc"(%region) : (!tw.region) -> ()
  return
}

func.func private @relinquish() {
  "tw.relinquish"() : () -> ()
  return
}

func.func private @region_free(%region: !tw.region) {
  "tw.region_free"(%region) : (!tw.region) -> ()
  return
}

func.func private @tmem_wait() {
  "tw.tmem_wait"() : () -> ()
  return
}

func.func private @mma(%a: !tw.shared<tensor<64x32xf16>, {swizzle = 64}>, %b: !tw.shared<tensor<32x32xf16>, {dense = 0, swizzle = 64}>, %acc: !tw.tmem<tensor<64x32xf32>, {}>, %accumulate: i1) {
  "tw.mma"(%a, %b, %acc, %accumulate)
      : (!tw.shared<tensor<64x32xf16>, {swizzle = 64}>, !tw.shared<tensor<32x32xf16>, {dense = 0, swizzle = 64}>, !tw.tmem<tensor<64x32xf32>, {}>, i1)
      -> ()
  return
}

func.func private @dim(%source: !tw.global<tensor<?xf32>>) {
  %size = "tw.dim"(%source) {axis = 0} : (!tw.global<tensor<?xf32>>) -> i32
  return
}

func.func private @index(%source: !tw.global<tensor<?x?xf32>>, %index: i32) {
  %view = "tw.index"(%source, %index) {axis = 0} : (!tw.global<tensor<?x?xf32>>, i32) -> !tw.global<tensor<?xf32>>
  return
}

func.func private @slice(%source: !tw.global<tensor<?x?xf16>>, %start: i32, %stop: i32) {
  %view = "tw.slice"(%source, %start, %stop) {axis = 0}
      : (!tw.global<tensor<?x?xf16>>, i32, i32) -> !tw.global<tensor<?x?xf16>>
  return
}

func.func private @stride(%source: !tw.global<tensor<?x?xi32>>, %start: i32, %step: i32) {
  %view = "tw.stride"(%source, %start, %step) {axis = 0}
      : (!tw.global<tensor<?x?xi32>>, i32, i32) -> !tw.global<tensor<?x?xi32>>
  return
}

func.func private @regroup(%source: !tw.global<tensor<?xi32>>, %extent0: i64, %extent1: i64) {
  %view = "tw.regroup"(%source, %extent0, %extent1)
      : (!tw.global<tensor<?xi32>>, i64, i64) -> !tw.global<tensor<?x?xi32>>
  return
}

func.func private @can_regroup(%source: !tw.global<tensor<?xi32>>, %extent0: i64, %extent1: i64) {
  %holds = "tw.can_regroup"(%source, %extent0, %extent1) : (!tw.global<tensor<?xi32>>, i64, i64) -> i1
  return
}

func.func private @reorder(%source: !tw.global<tensor<?x?xf16>>) {
  %view = "tw.reorder"(%source) {order = array<i64: 1, 0>}
      : (!tw.global<tensor<?x?xf16>>) -> !tw.global<tensor<?x?xf16>>
  return
}

func.func private @transient(%source: !tw.global<tensor<?x?xf16>>, %condition: i1) {
  %view = "tw.transient"(%source, %condition) : (!tw.global<tensor<?x?xf16>>, i1) -> !tw.global<tensor<?x?xf16>>
  return
}

func.func private @list_length(%source: !tw.list<tensor<?x?xf32>>) {
  %length = "tw.list_length"(%source) : (!tw.list<tensor<?x?xf32>>) -> i32
  return
}

func.func private @list_get(%source: !tw.list<tensor<?x?xf32>>, %index: i32) {
  %view = "tw.list_get"(%source, %index) : (!tw.list<tensor<?x?xf32>>, i32) -> !tw.global<tensor<?x?xf32>>
  return
}

func.func private @wgmma(%a: !tw.shared<tensor<64x64xf16>, {swizzle = 128}>, %b: !tw.shared<tensor<64x64xf16>, {swizzle = 128}>, %acc: tensor<64x64xf32, "registers 2:1*1 2:0*8 8:1*8, lanes 4:1*2 8:0*1, warps 4:0*16">) {
  %tile = "tw.wgmma"(%a, %b, %acc)
      : (!tw.shared<tensor<64x64xf16>, {swizzle = 128}>, !tw.shared<tensor<64x64xf16>, {swizzle = 128}>, tensor<64x64xf32, "registers 2:1*1 2:0*8 8:1*8, lanes 4:1*2 8:0*1, warps 4:0*16">)
      -> tensor<64x64xf32, "registers 2:1*1 2:0*8 8:1*8, lanes 4:1*2 8:0*1, warps 4:0*16">
  return
}

func.func private @wgmma_wait() {
  "tw.wgmma_wait"() {pending = 1} : () -> ()
  return
}

func.func private @share(%memory: !tw.shared<tensor<32xf32>, {}>, %tile: tensor<32xf32, "lanes 32, warps 8:0*1, blocks 4:0*8">, %offset: i32) {
  "tw.share"(%memory, %tile, %offset)
      : (!tw.shared<tensor<32xf32>, {}>, tensor<32xf32, "lanes 32, warps 8:0*1, blocks 4:0*8">, i32) -> ()
  return
}

func.func private @take_turn() {
  "tw.take_turn"() : () -> ()
  return
}

func.func private @pass_turn() {
  "tw.pass_turn"() : () -> ()
  return
}

func.func private @join_parts(%counter: i32, %first: i32, %own: i32, %count: i32, %part: tensor<64x64xf32>) {
  %is_last, %sum = "tw.join_parts"(%counter, %first, %own, %count, %part)
      : (i32, i32, i32, i32, tensor<64x64xf32>) -> (i1, tensor<64x64xf32>)
  return
}

func.func private @hand_in(%part: tensor<64x64xf32>) {
  %own = "tw.hand_in"(%part) {blocks = 4} : (tensor<64x64xf32>) -> tensor<64x64xf32>
  return
}

func.func private @handed_in(%part: tensor<64x64xf32>) {
  %own = "tw.hand_in"(%part) {blocks = 4} : (tensor<64x64xf32>) -> tensor<64x64xf32>
  %other = "tw.handed_in"(%own) {rank = 3} : (tensor<64x64xf32>) -> tensor<64x64xf32>
  return
}

func.func private @mma_sync(%a: tensor<64x16xf16>, %b: tensor<16x8xf16>, %acc: tensor<64x8xf32>) {
  %tile = "tw.mma_sync"(%a, %b, %acc) : (tensor<64x16xf16>, tensor<16x8xf16>, tensor<64x8xf32>) -> tensor<64x8xf32>
  return
}

func.func private @release_overlap(%ring: !tw.ring, %slot: !tw.slot) {
  "tw.release_overlap"(%ring, %slot) : (!tw.ring, !tw.slot) -> ()
  return
}

func.func private @unpack(%source: tensor<16x32xi8>) {
  %tile = "tw.unpack"(%source) : (tensor<16x32xi8>) -> tensor<16x64xi8>
  return
}

func.func private @scaled_dot(%a: tensor<16x32xi8>, %b: tensor<32x8xi8>, %acc: tensor<16x8xf32>, %a_scale: tensor<16x2xi8>, %b_scale: tensor<2x8xi8>) {
  %tile = "tw.scaled_dot"(%a, %b, %acc, %a_scale, %b_scale)
      : (tensor<16x32xi8>, tensor<32x8xi8>, tensor<16x8xf32>, tensor<16x2xi8>, tensor<2x8xi8>) -> tensor<16x8xf32>
  return
}

func.func private @copy_scales(%source: !tw.shared<tensor<2x1x512xi8>, {}>, %scales: !tw.tmem<tensor<256x4xi8>, {scales = 1}>) {
  "tw.copy_scales"(%source, %scales) : (!tw.shared<tensor<2x1x512xi8>, {}>, !tw.tmem<tensor<256x4xi8>, {scales = 1}>) -> ()
  return
}

func.func private @scaled_mma(%a: !tw.shared<tensor<128x64xi8>, {swizzle = 64}>, %b: !tw.shared<tensor<64x128xi8>, {dense = 0, swizzle = 64}>, %acc: !tw.tmem<tensor<128x128xf32>, {}>, %accumulate: i1, %a_scale: !tw.tmem<tensor<128x4xi8>, {scales = 1}>, %b_scale: !tw.tmem<tensor<128x4xi8>, {scales = 1}>) {
  "tw.scaled_mma"(%a, %b, %acc, %accumulate, %a_scale, %b_scale)
      : (!tw.shared<tensor<128x64xi8>, {swizzle = 64}>, !tw.shared<tensor<64x128xi8>, {dense = 0, swizzle = 64}>, !tw.tmem<tensor<128x128xf32>, {}>, i1,
         !tw.tmem<tensor<128x4xi8>, {scales = 1}>, !tw.tmem<tensor<128x4xi8>, {scales = 1}>) -> ()
  return
}

func.func private @scaled_mma_sync(%a: tensor<64x32xi8>, %b: tensor<32x8xi8>, %acc: tensor<64x8xf32>, %a_scale: tensor<64x2xi8>, %b_scale: tensor<2x8xi8>) {
  %tile = "tw.scaled_mma_sync"(%a, %b, %acc, %a_scale, %b_scale)
      : (tensor<64x32xi8>, tensor<32x8xi8>, tensor<64x8xf32>, tensor<64x2xi8>, tensor<2x8xi8>) -> tensor<64x8xf32>
  return
}

func.func private @tma_prefetch(%memory: !tw.global<tensor<?xf32>>, %buffer: !tw.shared<tensor<256xf32>, {}>, %offset: i32) {
  "tw.tma_prefetch"(%memory, %buffer, %offset) : (!tw.global<tensor<?xf32>>, !tw.shared<tensor<256xf32>, {}>, i32) -> ()
  return
}
