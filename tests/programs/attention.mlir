// Attention with its positions split one way and its features the other, and the total of each column.
module @attention attributes {mhlo.num_partitions = 4 : i32} {
  sdy.mesh @mesh = <["x"=2, "y"=2]>
  func.func public @main(%q: tensor<130x64xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {"y"}]>},
                         %k: tensor<256x64xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"y"}]>},
                         %v: tensor<256x64xf32> {mhlo.layout_mode = "{0,1}"})
      -> (tensor<130x64xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x", "y"}, {}]>}, tensor<64xf32>) {
    %zero = stablehlo.constant dense<0.0> : tensor<f32>
    %scores = stablehlo.dot_general %q, %k, contracting_dims = [1] x [1] : (tensor<130x64xf32>, tensor<256x64xf32>) -> tensor<130x256xf32>
    %weights = stablehlo.exponential %scores : tensor<130x256xf32>
    %sums = stablehlo.reduce(%weights init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<130x256xf32>, tensor<f32>) -> tensor<130xf32>
    %wide = stablehlo.broadcast_in_dim %sums, dims = [0] : (tensor<130xf32>) -> tensor<130x256xf32>
    %shares = stablehlo.divide %weights, %wide : tensor<130x256xf32>
    %out = stablehlo.dot_general %shares, %v, contracting_dims = [1] x [0] : (tensor<130x256xf32>, tensor<256x64xf32>) -> tensor<130x64xf32>
    %totals = stablehlo.reduce(%out init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<130x64xf32>, tensor<f32>) -> tensor<64xf32>
    return %out, %totals : tensor<130x64xf32>, tensor<64xf32>
  }
}
