// Vectors, and the memrefs that they are loaded from.
func.func private @printMemrefF32(memref<*xf32>) attributes {llvm.emit_c_interface}

func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %c10 = arith.constant 10 : index
  %pad = arith.constant -1.0 : f32
  %zeros = arith.constant dense<0.0> : vector<4xf32>
  %scale = arith.constant dense<[1.0, 0.5, 2.0, -1.0]> : vector<4xf32>
  %x = memref.alloc() : memref<10xf32>

  %sums = scf.for %i = %c0 to %c10 step %c4 iter_args(%sum = %zeros) -> vector<4xf32> {
    %left = arith.subi %c10, %i : index
    %mask = vector.create_mask %left : vector<4xi1>
    %lanes = vector.step : vector<4xindex>
    %base = vector.broadcast %i : index to vector<4xindex>
    %at = arith.addi %base, %lanes : vector<4xindex>
    %n = arith.index_cast %at : vector<4xindex> to vector<4xi32>
    %f = arith.sitofp %n : vector<4xi32> to vector<4xf32>
    vector.maskedstore %x[%i], %mask, %f : memref<10xf32>, vector<4xi1>, vector<4xf32>
    %back = vector.maskedload %x[%i], %mask, %zeros : memref<10xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
    %s = vector.fma %back, %scale, %sum : vector<4xf32>
    scf.yield %s : vector<4xf32>
  }
  vector.print %sums : vector<4xf32>

  %picked:2 = scf.for %i = %c0 to %c3 step %c1 iter_args(%v = %zeros, %t = %pad) -> (vector<4xf32>, f32) {
    %e = vector.extract %sums[%i] : f32 from vector<4xf32>
    %j = arith.subi %c3, %i : index
    %w = vector.insert %e, %v[%j] : f32 into vector<4xf32>
    %r = vector.reduction <add>, %w, %t : vector<4xf32> into f32
    scf.yield %w, %r : vector<4xf32>, f32
  }
  vector.print %picked#0 : vector<4xf32>
  vector.print %picked#1 : f32
  %most = vector.reduction <maximumf>, %sums : vector<4xf32> into f32
  vector.print %most : f32
  %mixed = vector.shuffle %sums, %scale [7, 0, 5] : vector<4xf32>, vector<4xf32>
  vector.print %mixed : vector<3xf32>

  %grid = memref.expand_shape %x [[0, 1]] output_shape [2, 5] : memref<10xf32> into memref<2x5xf32>
  %turned = vector.transfer_read %grid[%c0, %c3], %pad {permutation_map = affine_map<(i, j) -> (j, i)>}
      : memref<2x5xf32>, vector<3x2xf32>
  vector.print %turned : vector<3x2xf32>
  scf.for %i = %c0 to %c2 step %c1 {
    %row = memref.subview %grid[%i, 1][1, 2][1, 2] : memref<2x5xf32> to memref<2xf32, strided<[2], offset: ?>>
    memref.store %pad, %row[%i] : memref<2xf32, strided<[2], offset: ?>>
  }
  vector.transfer_write %scale, %grid[%c0, %c3] : vector<4xf32>, memref<2x5xf32>
  %corner = memref.subview %grid[0, 1][2, 4][1, 1] : memref<2x5xf32> to memref<2x4xf32, strided<[5, 1], offset: 1>>
  %any = memref.cast %corner : memref<2x4xf32, strided<[5, 1], offset: 1>> to memref<*xf32>
  call @printMemrefF32(%any) : (memref<*xf32>) -> ()

  %flags = arith.cmpf ogt, %scale, %zeros : vector<4xf32>
  %places = arith.constant dense<[9, 0, 4, 100]> : vector<4xi32>
  %gathered = vector.gather %x[%c0][%places], %flags, %scale
      : memref<10xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  vector.print %gathered : vector<4xf32>
  vector.print %flags : vector<4xi1>
  %halves = vector.bitcast %places : vector<4xi32> to vector<8xi16>
  vector.print %halves : vector<8xi16>
  %odd = arith.constant dense<[-0.0, 0xFFC00000, 0x7F800000, 1.0e-7]> : vector<4xf32>
  vector.print %odd : vector<4xf32>
  vector.print str "done\n"
  return
}
