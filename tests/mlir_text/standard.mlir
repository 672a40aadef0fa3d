// Operations of the standard dialects, in the spellings that people write.

func.func private @declared(tensor<?xf32> {bufferization.access = "read"}, !llvm.ptr) -> (i32 {llvm.signext}) attributes {llvm.emit_c_interface}
func.func private @named(%a: index, %b: memref<*xf32>) -> (index, f32)
func.func @integers(%a: i32, %v: vector<4xi32>, %t: tensor<?xi32>, %n: index, %c: i1) -> (i32, i32) {
  %0 = arith.addi %a, %a overflow<nsw> : i32
  %1 = arith.divsi %v, %v exact : vector<4xi32>
  %2 = arith.shrui %t, %t : tensor<?xi32>
  %3 = arith.cmpi "ult", %v, %v : vector<4xi32>
  %4 = arith.select %3, %v, %1 : vector<4xi1>, vector<4xi32>
  %5 = arith.select %c, %t, %2 : tensor<?xi32>
  %6 = arith.extsi %v : vector<4xi32> to vector<4xi64>
  %7 = arith.trunci %t overflow<nuw> : tensor<?xi32> to tensor<?xi8>
  %8 = arith.index_castui %v : vector<4xi32> to vector<4xindex>
  %9 = arith.uitofp %3 : vector<4xi1> to vector<4xbf16>
  %sum, %carry = arith.addui_extended %v, %v : vector<4xi32>, vector<4xi1>
  %pair:2 = arith.mulsi_extended %a, %a : i32
  %10 = arith.ceildivsi %n, %n : index
  %11 = math.absi %v : vector<4xi32>
  %12 = math.ipowi %a, %a : i32
  %13 = math.ctlz %t : tensor<?xi32>
  %14 = arith.bitcast %v : vector<4xi32> to vector<4xf32>
  %15 = arith.constant true
  %16 = arith.constant 255 : i8
  %17 = arith.constant -9223372036854775808 : i64
  %18 = arith.constant 0xFFFFFFFFFFFFFFFF : i64 loc("elsewhere.py":3:4)
  %19 = arith.constant 1 : i1
  %20 = arith.constant 7
  %a_1 = arith.addi %a, %a : i32
  %a_1_1 = arith.addi %a_1, %a : i32
  return %pair#0, %pair#1 : i32, i32
}
func.func @floats(%a: f32, %v: vector<2x4xf64>, %z: complex<f32>, %i: i32) {
  %0 = arith.remf %a, %a fastmath<fast> : f32
  %1 = arith.cmpf une, %v, %v fastmath<nnan,ninf> : vector<2x4xf64>
  %2 = arith.truncf %v : vector<2x4xf64> to vector<2x4xf16>
  %3 = arith.extf %a : f32 to f64
  %4 = arith.fptoui %v : vector<2x4xf64> to vector<2x4xi8>
  %5 = math.isnan %v : vector<2x4xf64>
  %6 = math.erfc %a : f32
  %7 = math.clampf %a to [%0, %6] : f32
  %s, %c = math.sincos %a : f32
  %8 = math.fpowi %a, %i : f32, i32
  %9 = math.fma %v, %v, %v : vector<2x4xf64>
  %10 = math.atan2 %a, %a : f32
  %11 = complex.powi %z, %i : complex<f32>, i32
  %12 = complex.constant [1.0 : f32, -0.0 : f32] : complex<f32>
  %13 = complex.re %z : complex<f32>
  %14 = complex.neq %z, %12 : complex<f32>
  %15 = complex.constant [1.5, 2.5] : complex<f64>
  %16 = arith.constant 0x7FF0000000000000 : f64
  %17 = arith.constant 0xFFC00000 : f32
  %18 = arith.constant 0.1 : bf16
  %19 = arith.constant 1.0e300 : f64
  %20 = arith.constant 1.2345678912345e-300 : f64
  %21 = arith.constant 16777217.0 : f32
  %22 = arith.constant 6.0e-8 : f16
  return
}
func.func @constants() {
  %0 = arith.constant dense<[[1.5, 0x7F800001], [-0.0, 0xFF800000]]> : tensor<2x2xf32>
  %1 = arith.constant dense<[true, false]> : vector<2xi1>
  %2 = arith.constant dense<"0x0501"> : tensor<9xi1>
  %3 = arith.constant dense<[-8, 7, 15]> : tensor<3xi4>
  %4 = arith.constant dense<[255, -128]> : tensor<2xi8>
  %5 = arith.constant dense<[(1.0, 2.0), (3.0, -4.0)]> : tensor<2xcomplex<f64>>
  %6 = arith.constant dense<0.0> : tensor<1000000x1000000xf32>
  %7 = arith.constant dense<> : tensor<0x3xf32>
  %8 = arith.constant dense<[[], []]> : tensor<2x0xi32>
  %9 = arith.constant dense<5> : tensor<index>
  %10 = arith.constant dense<[1., 2.5]> : tensor<2xbf16>
  %11 = arith.constant sparse<[[0, 1], [2, 0]], [1.0, -2.0]> : tensor<3x2xf64>
  %12 = arith.constant sparse<[[1, 1], [2, 1]], 4> : tensor<3x2xi16>
  %13 = arith.constant sparse<[1, 3], [(1.0, 2.0), (3.0, 4.0)]> : tensor<4xcomplex<f32>>
  %14 = arith.constant sparse<> : tensor<3x2xf32>
  %15 = arith.constant sparse<1, 2.0> : tensor<3x2xf32>
  %16 = arith.constant dense<[1, 70000]> : tensor<2xi24>
  %17 = arith.constant dense<[0.5, 448.0]> : tensor<2xf8E4M3FN>
  %18 = arith.constant dense<[18446744073709551615, 1]> : tensor<2xui64>
  %19 = arith.constant dense<[1, // A comment.
                              2]> : tensor<2xi32>
  return
}
func.func @control(%n: index, %c: i1, %x: f32, %k: i32) -> f32 {
  %0 = scf.for %i = %n to %n step %n iter_args(%a = %x) -> f32 {
    %1 = scf.if %c -> f32 { scf.yield %a : f32 } else { scf.yield %x : f32 }
    %2:2 = func.call @integers2(%k) : (i32) -> (i32, i32)
    scf.yield %1 : f32
  }
  scf.for unsigned %i = %k to %k step %k : i32 {}
  scf.if %c {}
  scf.if %c {} else {}
  scf.while : () -> () { scf.condition(%c) } do { scf.yield }
  %3:2 = scf.while (%a = %n) : (index) -> (index, f32) {
    scf.condition(%c) %a, %x : index, f32
  } do {
  ^0(%b: index, %y: f32):
    scf.yield %b : index
  }
  scf.parallel (%i, %j) = (%n, %n) to (%n, %n) step (%n, %n) {}
  %4 = scf.parallel (%i) = (%n) to (%n) step (%n) init (%x) -> f32 {
    scf.reduce(%x : f32) {
    ^bb0(%l: f32, %r: f32):
      %s = arith.addf %l, %r : f32
      scf.reduce.return %s : f32
    }
  }
  %5 = scf.index_switch %n -> f32
  case 2 { scf.yield %x : f32 }
  default { scf.yield %0 : f32 }
  scf.index_switch %n
  case 1 { scf.yield }
  default { }
  %6 = scf.execute_region -> f32 { scf.yield %x : f32 }
  %7 = affine.apply affine_map<(i)[s] -> ((i + 1) * 2 - s floordiv 3 + i * s)>(%n)[%n]
  %8 = affine.min affine_map<(i) -> (4, 10 - i, -i mod 3)>(%n)
  %9 = affine.max affine_map<()[s] -> (s ceildiv 2, 0)>()[%n]
  %f = func.constant @integers2 : (i32) -> (i32, i32)
  %10:2 = func.call_indirect %f(%k) : (i32) -> (i32, i32)
  cf.assert %c, "it must hold"
  cf.cond_br %c, ^second(%x : f32), ^first
^second(%y: f32):
  cf.switch %k : i32, [default: ^last, 3: ^first]
^first:
  cf.br ^second(%0 : f32)
^last:
  return %y : f32
}
func.func private @integers2(i32) -> (i32, i32)
func.func @tensors(%t: tensor<4x6xf32>, %d: tensor<?x6xf32>, %n: index, %x: f32, %v: vector<2xf32>, %s: tensor<2xi32>) {
  %0 = tensor.empty(%n) : tensor<?x3xf32>
  %1 = tensor.generate %n {
  ^bb0(%i: index, %j: index):
    tensor.yield %x : f32
  } : tensor<?x2xf32>
  %2 = tensor.pad %t nofold low[1, %n] high[0, 2] {
  ^bb0(%i: index, %j: index):
    tensor.yield %x : f32
  } : tensor<4x6xf32> to tensor<5x?xf32>
  %3 = tensor.extract_slice %t[1, %n] [1, 3] [1, 2] : tensor<4x6xf32> to tensor<3xf32>
  %4 = tensor.insert_slice %3 into %d[0, 0] [1, 3] [1, 1] : tensor<3xf32> into tensor<?x6xf32>
  %5 = tensor.collapse_shape %d [[0, 1]] : tensor<?x6xf32> into tensor<?xf32>
  %6 = tensor.expand_shape %5 [[0, 1]] output_shape [%n, 2] : tensor<?xf32> into tensor<?x2xf32>
  %7 = tensor.reshape %t(%s) : (tensor<4x6xf32>, tensor<2xi32>) -> tensor<?x?xf32>
  %8 = tensor.cast %t : tensor<4x6xf32> to tensor<*xf32>
  %9 = tensor.rank %8 : tensor<*xf32>
  %10 = tensor.splat %x[%n] : tensor<?x2xf32>
  %11 = tensor.splat %v : tensor<3xvector<2xf32>>
  %12 = tensor.from_elements %x : tensor<f32>
  %13 = tensor.concat dim(0) %t, %d : (tensor<4x6xf32>, tensor<?x6xf32>) -> tensor<?x6xf32>
  %14 = tensor.bitcast %s : tensor<2xi32> to tensor<2xf32>
  %15 = tensor.insert %x into %12[] : tensor<f32>
  %16 = tensor.dim %8, %n : tensor<*xf32>
  %17 = bufferization.alloc_tensor(%n) size_hint=%n : tensor<?xf32>
  %18 = bufferization.alloc_tensor() copy(%d) : tensor<?x6xf32>
  %19 = bufferization.to_buffer %t read_only : tensor<4x6xf32> to memref<4x6xf32, strided<[?, ?], offset: ?>>
  %20 = bufferization.to_tensor %19 restrict writable : memref<4x6xf32, strided<[?, ?], offset: ?>> to tensor<4x6xf32>
  %21 = bufferization.materialize_in_destination %t in %20 : (tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<4x6xf32>
  %22 = tensor.expand_shape %12 [] output_shape [1, 1] : tensor<f32> into tensor<1x1xf32>
  %24 = tensor.pad %t low[%n, 0] high[0, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %x : f32
  } : tensor<4x6xf32> to tensor<5x6xf32>
  %23 = tensor.reshape %t(%s) : (tensor<4x6xf32>, tensor<2xi32>) -> tensor<3x8xf32>
  bufferization.dealloc_tensor %17 : tensor<?xf32>
  return
}
memref.global "private" constant @table : memref<2xi32> = dense<[1, 2]> {alignment = 64}
memref.global @scratch : memref<f32> = uninitialized
llvm.mlir.global internal constant @message("hello\0A\00") {addr_space = 0 : i32}
func.func @memrefs(%m: memref<4x6xf32>, %n: index, %x: f32, %s: memref<1xindex>) {
  %0 = memref.alloc(%n) {alignment = 64} : memref<?xf32>
  %1 = memref.alloca() : memref<f32>
  %2 = memref.realloc %0(%n) : memref<?xf32> to memref<?xf32>
  %3 = memref.cast %m : memref<4x6xf32> to memref<*xf32>
  %4 = memref.rank %3 : memref<*xf32>
  %5 = memref.subview %m[1, 0] [1, %n] [1, 2] : memref<4x6xf32> to memref<?xf32, strided<[2], offset: 6>>
  memref.copy %2, %5 : memref<?xf32> to memref<?xf32, strided<[2], offset: 6>>
  %6 = memref.transpose %m (i, j) -> (j, i) : memref<4x6xf32> to memref<6x4xf32, strided<[1, 6]>>
  %7 = memref.reshape %m(%s) : (memref<4x6xf32>, memref<1xindex>) -> memref<?xf32>
  %8 = memref.collapse_shape %m [[0, 1]] : memref<4x6xf32> into memref<24xf32>
  %9 = memref.expand_shape %8 [[0, 1]] output_shape [2, 12] : memref<24xf32> into memref<2x12xf32>
  %10 = memref.get_global @table : memref<2xi32>
  %11 = memref.reinterpret_cast %m to offset: [0], sizes: [%n], strides: [1] : memref<4x6xf32> to memref<?xf32, strided<[1]>>
  %12 = memref.extract_aligned_pointer_as_index %m : memref<4x6xf32> -> index
  %14 = memref.cast %m : memref<4x6xf32> to memref<?x?xf32>
  %15 = llvm.mlir.zero : !llvm.ptr
  %16 = llvm.mlir.addressof @message : !llvm.ptr
  %17 = ub.poison : f32
  %18 = builtin.unrealized_conversion_cast %n : index to i64
  memref.store %x, %1[] : memref<f32>
  memref.dealloc %2 : memref<?xf32>
  return
}
func.func @vectors(%v: vector<4xf32>, %w: vector<2x4xf32>, %m: memref<?xf32>, %t: tensor<?x?xf32>, %n: index, %x: f32, %z: tensor<?xi8>, %b: i8) {
  %0 = vector.step : vector<4xindex>
  %1 = vector.broadcast %v : vector<4xf32> to vector<3x2x4xf32>
  %2 = vector.broadcast %x : f32 to vector<f32>
  %3 = vector.create_mask %n : vector<4xi1>
  %4 = vector.constant_mask [1, 3] : vector<2x4xi1>
  %5 = vector.maskedload %m[%n], %3, %v : memref<?xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  vector.maskedstore %m[%n], %3, %v : memref<?xf32>, vector<4xi1>, vector<4xf32>
  %6 = vector.gather %m[%n] [%0], %3, %v : memref<?xf32>, vector<4xindex>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  vector.scatter %m[%n] [%0], %3, %v : memref<?xf32>, vector<4xindex>, vector<4xi1>, vector<4xf32>
  %7 = vector.expandload %m[%n], %3, %v : memref<?xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  vector.compressstore %m[%n], %3, %v : memref<?xf32>, vector<4xi1>, vector<4xf32>
  %8 = vector.transfer_read %t[%n, %n], %x {in_bounds = [true, false]} : tensor<?x?xf32>, vector<2x4xf32>
  %9 = vector.transfer_read %t[%n, %n], %x, %3 {permutation_map = affine_map<(i, j) -> (i)>} : tensor<?x?xf32>, vector<4xf32>
  %10 = vector.transfer_write %w, %t[%n, %n] : vector<2x4xf32>, tensor<?x?xf32>
  vector.transfer_write %v, %m[%n], %3 : vector<4xf32>, memref<?xf32>
  %11 = vector.extract %w[1, %n] : f32 from vector<2x4xf32>
  %12 = vector.insert %v, %w[0] : vector<4xf32> into vector<2x4xf32>
  %13 = vector.reduction <maximumf>, %v, %x : vector<4xf32> into f32
  %14 = vector.multi_reduction <add>, %w, %v [0] : vector<2x4xf32> to vector<4xf32>
  %15 = vector.shape_cast %w : vector<2x4xf32> to vector<8xf32>
  %16 = vector.transpose %w, [1, 0] : vector<2x4xf32> to vector<4x2xf32>
  %17 = vector.shuffle %v, %v [0, 7] : vector<4xf32>, vector<4xf32>
  %18 = vector.from_elements %x, %x : vector<2xf32>
  %19:2 = vector.to_elements %18 : vector<2xf32>
  %20 = vector.interleave %v, %v : vector<4xf32> -> vector<8xf32>
  %21:2 = vector.deinterleave %v : vector<4xf32> -> vector<2xf32>
  %22 = vector.extract_strided_slice %w {offsets = [1, 1], sizes = [1, 2], strides = [1, 1]} : vector<2x4xf32> to vector<1x2xf32>
  %23 = vector.insert_strided_slice %18, %w {offsets = [1, 2], strides = [1]} : vector<2xf32> into vector<2x4xf32>
  %24 = vector.outerproduct %18, %v, %w {kind = #vector.kind<mul>} : vector<2xf32>, vector<4xf32>
  %25 = vector.bitcast %v : vector<4xf32> to vector<8xi16>
  %26 = vector.load %m[%n] : memref<?xf32>, vector<4xf32>
  %lanes = memref.alloca() : memref<2xvector<4xf32>>
  vector.store %v, %lanes[%n] : memref<2xvector<4xf32>>, vector<4xf32>
  %27 = vector.extract %2[] : f32 from vector<f32>
  %28 = vector.transfer_read %z[%n], %b : tensor<?xi8>, vector<4xi8>
  vector.print %v : vector<4xf32> punctuation <comma>
  vector.print str "caf\C3\A9 \"quoted\"\n"
  vector.print punctuation <open>
  vector.print
  return
}
#transposed = [affine_map<(m, n, k) -> (k, m)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>]
#both = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>, affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"], doc = "two results"}
func.func @structured(%v: tensor<4xf32>, %m: tensor<4x4xf32>, %b: tensor<4x4xi8>, %x: f32, %r: memref<?x?xf32>, %e: tensor<0xf32>, %o: tensor<f32>) {
  %0:2 = linalg.generic #both ins(%v, %x : tensor<4xf32>, f32) outs(%v, %v : tensor<4xf32>, tensor<4xf32>) attrs = {note} {
  ^bb0(%a: f32, %s: f32, %p: f32, %q: f32):
    %i = linalg.index 0 : index
    linalg.yield %a, %s : f32, f32
  } -> (tensor<4xf32>, tensor<4xf32>)
  %1 = linalg.matmul indexing_maps = #transposed ins(%m, %m : tensor<4x4xf32>, tensor<4x4xf32>) outs(%m : tensor<4x4xf32>) -> tensor<4x4xf32>
  %2 = linalg.matmul {cast = #linalg.type_fn<cast_unsigned>} ins(%b, %b : tensor<4x4xi8>, tensor<4x4xi8>) outs(%m : tensor<4x4xf32>) -> tensor<4x4xf32>
  %3 = linalg.contract indexing_maps = #transposed ins(%m, %b : tensor<4x4xf32>, tensor<4x4xi8>) outs(%m : tensor<4x4xf32>) -> tensor<4x4xf32>
  linalg.fill ins(%x : f32) outs(%r : memref<?x?xf32>)
  %4 = linalg.transpose ins(%m : tensor<4x4xf32>) outs(%m : tensor<4x4xf32>) permutation = [1, 0]
  %5 = linalg.broadcast ins(%v : tensor<4xf32>) outs(%m : tensor<4x4xf32>) dimensions = [0]
  %6 = linalg.map { arith.subf } ins(%v, %v : tensor<4xf32>, tensor<4xf32>) outs(%v : tensor<4xf32>)
  %7 = linalg.map outs(%v : tensor<4xf32>) (%old: f32) { linalg.yield %x : f32 }
  %8 = linalg.reduce { arith.subf } ins(%m : tensor<4x4xf32>) outs(%v : tensor<4xf32>) dimensions = [1]
  %9 = linalg.reduce ins(%m : tensor<4x4xf32>) outs(%v : tensor<4xf32>) dimensions = [0] (%in: f32, %sum: f32) {
    %s = arith.maximumf %in, %sum : f32
    linalg.yield %s : f32
  }
  %10 = linalg.elementwise kind=#linalg.elementwise_kind<tanh> ins(%v : tensor<4xf32>) outs(%v : tensor<4xf32>) -> tensor<4xf32>
  %11 = linalg.copy ins(%b : tensor<4x4xi8>) outs(%m : tensor<4x4xf32>) -> tensor<4x4xf32>
  %12 = linalg.dot ins(%e, %e : tensor<0xf32>, tensor<0xf32>) outs(%o : tensor<f32>) -> tensor<f32>
  return
}
