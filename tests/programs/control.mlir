// A loop, a branch and a constant on integers, with every kind of step that needs no kernel of the user's.
module @control attributes {mhlo.num_partitions = 3 : i32} {
  sdy.mesh @mesh = <["x"=3]>
  func.func public @main(%x: tensor<7x4xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}, %count: tensor<i32>)
      -> (tensor<7x4xi32>, tensor<7x4xi32>, tensor<i32>) {
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %row = stablehlo.constant dense<[3, 1, 4, 1]> : tensor<4xi32>
    %rows = stablehlo.broadcast_in_dim %row, dims = [1] : (tensor<4xi32>) -> tensor<7x4xi32>
    %looped:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<7x4xi32>
    cond {
      %more = stablehlo.compare LE, %i, %count : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %next = stablehlo.add %i, %one : tensor<i32>
      %flipped = stablehlo.reverse %y, dims = [0] : tensor<7x4xi32>
      %sum = stablehlo.add %flipped, %rows : tensor<7x4xi32>
      stablehlo.return %next, %sum : tensor<i32>, tensor<7x4xi32>
    }
    %chosen = "stablehlo.case"(%count) ({
      stablehlo.return %x : tensor<7x4xi32>
    }, {
      %sorted = "stablehlo.sort"(%x) ({
      ^bb0(%a: tensor<i32>, %b: tensor<i32>):
        %before = stablehlo.compare LT, %a, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %before : tensor<i1>
      }) {dimension = 1 : i64, is_stable = true} : (tensor<7x4xi32>) -> tensor<7x4xi32>
      stablehlo.return %sorted : tensor<7x4xi32>
    }) : (tensor<i32>) -> tensor<7x4xi32>
    return %looped#1, %chosen, %count : tensor<7x4xi32>, tensor<7x4xi32>, tensor<i32>
  }
}
