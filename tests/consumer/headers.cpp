#include <tessera/ir.hpp>
#include <tessera/reshard.hpp>

int main() try {
  using namespace tessera;
  const Mesh mesh{{"x", 2}};
  const Builder builder;
  const std::string text = builder.build({exp(builder.parameter("x", {f32, {4}}, mesh.shard("x")))}).to_string();
  const ReshardPlan plan = plan_reshard({f32, {4}}, mesh.shard("x"), mesh.shard());
  return text.find("stablehlo.exponential") != std::string::npos && plan.traffic().bytes == 16 ? 0 : 1;
} catch (...) {
  return 1;
}
