// Sparse tensors that are built by insertion and from buffers, and read by loops.
#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i : dense, j : compressed)}>
#CSC = #sparse_tensor.encoding<{map = (i, j) -> (j : dense, i : compressed), crdWidth = 8}>
#COO = #sparse_tensor.encoding<{map = (i, j) -> (i : compressed(nonunique), j : singleton)}>
#BSR = #sparse_tensor.encoding<{
  map = (i, j) -> (i floordiv 2 : dense, j floordiv 2 : compressed, i mod 2 : dense, j mod 2 : dense)
}>

func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %zero = arith.constant 0.0 : f32
  %true = arith.constant true
  %listed = arith.constant sparse<[[2, 1], [0, 0], [0, 3], [3, 3]], [4.0, 1.0, 0.0, 8.0]> : tensor<4x4xf32>
  %csc = sparse_tensor.convert %listed : tensor<4x4xf32> to tensor<4x4xf32, #CSC>
  sparse_tensor.print %csc : tensor<4x4xf32, #CSC>

  %none = tensor.empty() : tensor<4x4xf32, #COO>
  %filled = sparse_tensor.foreach in %csc init(%none) : tensor<4x4xf32, #CSC>, tensor<4x4xf32, #COO>
      -> tensor<4x4xf32, #COO> do {
  ^bb0(%i: index, %j: index, %v: f32, %t: tensor<4x4xf32, #COO>):
    %u = tensor.insert %v into %t[%j, %i] : tensor<4x4xf32, #COO>
    sparse_tensor.yield %u : tensor<4x4xf32, #COO>
  }
  %coo = sparse_tensor.load %filled hasInserts : tensor<4x4xf32, #COO>
  sparse_tensor.print %coo : tensor<4x4xf32, #COO>
  %columns = sparse_tensor.coordinates %coo {level = 1 : index}
      : tensor<4x4xf32, #COO> to memref<?xindex, strided<[?], offset: ?>>
  %column = memref.load %columns[%c1] : memref<?xindex, strided<[?], offset: ?>>
  vector.print %column : index

  %bsr = sparse_tensor.convert %listed : tensor<4x4xf32> to tensor<4x4xf32, #BSR>
  %hash = sparse_tensor.foreach in %bsr init(%c0) : tensor<4x4xf32, #BSR>, index -> index do {
  ^bb0(%i: index, %j: index, %v: f32, %h: index):
    %n = affine.apply affine_map<(h, i, j) -> ((h * 31 + i * 4 + j) mod 1000003)>(%h, %i, %j)
    sparse_tensor.yield %n : index
  }
  vector.print %hash : index
  %blocks = sparse_tensor.lvl %bsr, %c1 : tensor<4x4xf32, #BSR>
  vector.print %blocks : index

  // Each row goes through a dense workspace, with its columns out of order.
  %blank = tensor.empty() : tensor<4x4xf32, #CSR>
  %values, %marks, %added, %count = sparse_tensor.expand %blank
      : tensor<4x4xf32, #CSR> to memref<?xf32>, memref<?xi1>, memref<?xindex>
  %rows = scf.for %i = %c0 to %c3 step %c1 iter_args(%t = %blank) -> tensor<4x4xf32, #CSR> {
    %n = arith.addi %i, %c1 : index
    scf.for %k = %c0 to %n step %c1 {
      %j = arith.subi %c3, %k : index
      %w = arith.index_cast %n : index to i32
      %f = arith.sitofp %w : i32 to f32
      %old = memref.load %values[%j] : memref<?xf32>
      %new = arith.addf %old, %f : f32
      memref.store %new, %values[%j] : memref<?xf32>
      memref.store %true, %marks[%j] : memref<?xi1>
      memref.store %j, %added[%k] : memref<?xindex>
    }
    %u = sparse_tensor.compress %values, %marks, %added, %n into %t[%i]
        : memref<?xf32>, memref<?xi1>, memref<?xindex>, tensor<4x4xf32, #CSR>
    scf.yield %u : tensor<4x4xf32, #CSR>
  }
  %csr = sparse_tensor.load %rows hasInserts : tensor<4x4xf32, #CSR>
  sparse_tensor.print %csr : tensor<4x4xf32, #CSR>

  %both = sparse_tensor.concatenate %csr, %csc {dimension = 1 : index}
      : tensor<4x4xf32, #CSR>, tensor<4x4xf32, #CSC> to tensor<4x8xf32, #CSR>
  sparse_tensor.print %both : tensor<4x8xf32, #CSR>
  return
}
