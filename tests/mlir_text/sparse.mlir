// Every operation of the sparse_tensor dialect.

#CSR = #sparse_tensor.encoding<{ map = (r, c) -> (r : dense, c : compressed), posWidth = 16, crdWidth = 8 }>
#List = #sparse_tensor.encoding<{ map = (r, c) -> (r : compressed(nonordered, nonunique), c : singleton(nonordered)) }>
#Sorted = #sparse_tensor.encoding<{ map = (r, c) -> (r : compressed(nonunique), c : singleton) }>
#Blocks = #sparse_tensor.encoding<{
  map = (r, c) -> (r floordiv 3 : dense, c : loose_compressed, r mod 3 : dense)
}>
#Levels = #sparse_tensor.encoding<{ map = (a, b, c) -> (a : dense, b : loose_compressed, c : dense) }>
#Window = #sparse_tensor.encoding<{
  map = (r : #sparse_tensor<slice(2, ?, 1)>, c : #sparse_tensor<slice(?, 3, 2)>) -> (r : dense, c : compressed)
}>
#Ones = #sparse_tensor.encoding<{
  map = (b, r, c) -> (b : batch, r : compressed(nonunique), c : singleton(soa)),
  explicitVal = #complex.number<:f64 1.0, 0.0>, implicitVal = #complex.number<:f64 0.0, 0.0>
}>
#Pairs = #sparse_tensor.encoding<{ map = (r, c) -> (r : dense, c floordiv 8 : dense, c mod 8 : structured[2, 8]) }>
#Scaled = #sparse_tensor.encoding<{ map = [n](r, c) -> (r * (n * 2) : dense, r : dense, c : compressed) }>
!Matrix = tensor<6x5xf32, #CSR>

func.func private @types(tensor<2x?x?xcomplex<f64>, #Ones>, tensor<4x16xbf16, #Pairs>, tensor<?x?xi1, #Scaled>)

func.func @tensors(%file: !llvm.ptr, %p: tensor<7xi16>, %c: tensor<9xi8>, %v: tensor<9xf32>, %n: index) {
  %A = sparse_tensor.new %file : !llvm.ptr to !Matrix
  %B = sparse_tensor.assemble (%p, %c), %v : (tensor<7xi16>, tensor<9xi8>), tensor<9xf32> to !Matrix
  %parts:6 = sparse_tensor.disassemble %B : !Matrix
    out_lvls(%p, %c : tensor<7xi16>, tensor<9xi8>) out_vals(%v : tensor<9xf32>)
    -> (tensor<7xi16>, tensor<9xi8>), tensor<9xf32>, (index, i32), tensor<i64>
  %L = sparse_tensor.convert %A : !Matrix to tensor<?x5xf64, #List>
  %S = sparse_tensor.reorder_coo heap_sort %L : tensor<?x5xf64, #List> to tensor<?x5xf64, #Sorted>
  %K = sparse_tensor.convert %A : !Matrix to tensor<6x5xf32, #Blocks>
  %R = sparse_tensor.reinterpret_map %K : tensor<6x5xf32, #Blocks> to tensor<2x5x3xf32, #Levels>
  %C = sparse_tensor.concatenate %A, %B {dimension = 1 : index} : !Matrix, !Matrix to tensor<6x10xf32>
  %0 = sparse_tensor.positions %A {level = 1 : index} : !Matrix to memref<?xi16>
  %1 = sparse_tensor.coordinates %S {level = 1 : index} : tensor<?x5xf64, #Sorted> to memref<?xindex, strided<[?], offset: ?>>
  %2 = sparse_tensor.coordinates_buffer %S : tensor<?x5xf64, #Sorted> to memref<?xindex>
  %3 = sparse_tensor.values %A : !Matrix to memref<?xf32>
  %4 = sparse_tensor.number_of_entries %A : !Matrix
  %5 = sparse_tensor.lvl %K, %n : tensor<6x5xf32, #Blocks>
  %6:2 = sparse_tensor.crd_translate lvl_to_dim [%n, %n, %n] as #Blocks : index, index
  %7 = sparse_tensor.has_runtime_library
  %values, %filled, %added, %count = sparse_tensor.expand %A : !Matrix to memref<?xf32>, memref<?xi1>, memref<?xindex>
  %8 = sparse_tensor.compress %values, %filled, %added, %count into %A[%n] : memref<?xf32>, memref<?xi1>, memref<?xindex>, !Matrix
  %9 = sparse_tensor.load %8 hasInserts : !Matrix
  %10:2 = sparse_tensor.push_back inbounds %n, %2, %n, %n : index, memref<?xindex>, index, index
  sparse_tensor.sort quick_sort %n, %2 jointly %3, %0 {ny = 2 : index, perm_map = affine_map<(i, j) -> (j, i)>}
    : memref<?xindex> jointly memref<?xf32>, memref<?xi16>
  sparse_tensor.print %A : !Matrix
  sparse_tensor.out %A, %file : !Matrix, !llvm.ptr
  return
}

func.func @specifiers(%W: tensor<?x3xf32, #Window>) {
  %0 = sparse_tensor.slice.offset %W at 1 : tensor<?x3xf32, #Window>
  %1 = sparse_tensor.slice.stride %W at 0 : tensor<?x3xf32, #Window>
  %2 = sparse_tensor.storage_specifier.init : !sparse_tensor.storage_specifier<#CSR>
  %3 = sparse_tensor.storage_specifier.init with %2
    : from !sparse_tensor.storage_specifier<#CSR> to !sparse_tensor.storage_specifier<#Window>
  %4 = sparse_tensor.storage_specifier.set %3 dim_stride at 1 with %1 : !sparse_tensor.storage_specifier<#Window>
  %5 = sparse_tensor.storage_specifier.get %4 val_mem_sz : !sparse_tensor.storage_specifier<#Window>
  return
}

func.func @semirings(%x: f32, %k: i8) {
  %0 = sparse_tensor.binary %x, %k : f32, i8 to f32
    overlap = { ^both(%a: f32, %b: i8): sparse_tensor.yield %a : f32 }
    left = identity
    right = {}
  %1 = sparse_tensor.unary %x : f32 to i8
    present = {}
    absent = {
      %one = arith.constant 1 : i8
      sparse_tensor.yield %one : i8
    }
  %2 = sparse_tensor.reduce %x, %0, %x : f32 { ^bb0(%a: f32, %b: f32): sparse_tensor.yield %b : f32 }
  %3 = sparse_tensor.select %x : f32 {
  ^bb0(%a: f32):
    %keep = arith.cmpf olt, %a, %2 : f32
    sparse_tensor.yield %keep : i1
  }
  return
}

!Rows = !sparse_tensor.iter_space<#CSR, lvls = 0>
!Row = !sparse_tensor.iter_space<#CSR, lvls = 1>

func.func @loops(%A: !Matrix, %x: f32) {
  sparse_tensor.foreach in %A : !Matrix do { ^bb0(%i: index, %j: index, %v: f32): }
  %0 = sparse_tensor.foreach in %A init(%x) : !Matrix, f32 -> f32 do {
  ^bb0(%i: index, %j: index, %v: f32, %sum: f32):
    sparse_tensor.yield %v : f32
  }
  %all = sparse_tensor.extract_iteration_space %A lvls = 0 to 2 : !Matrix -> !sparse_tensor.iter_space<#CSR, lvls = 0 to 2>
  %1 = sparse_tensor.iterate %entry in %all at(_, %j) iter_args(%sum = %x) : !sparse_tensor.iter_space<#CSR, lvls = 0 to 2> -> f32 {
    %v = sparse_tensor.extract_value %A at %entry : !Matrix, !sparse_tensor.iterator<#CSR, lvls = 0 to 2>
    sparse_tensor.yield %v : f32
  }
  %rows = sparse_tensor.extract_iteration_space %A lvls = 0 : !Matrix -> !Rows
  sparse_tensor.iterate %at in %rows : !Rows {
    %row = sparse_tensor.extract_iteration_space %A at %at lvls = 1 : !Matrix, !sparse_tensor.iterator<#CSR, lvls = 0> -> !Row
    %2 = sparse_tensor.coiterate (%row, %row) at(%j) iter_args(%sum = %x) : (!Row, !Row) -> f32
    case %a, %b {
      sparse_tensor.yield %sum : f32
    }
    case _, %b {
      %k = arith.addi %j, %j : index
      sparse_tensor.yield %sum : f32
    }
  }
  return
}
