// Compiles programs for Arm, and saves each with its arguments and the interpreter's results: pack FOLDER
// Case N has N.tsr, and N.safetensors with `argumentK` and `resultK`.

#include "cpu/weight_cases.hpp"
#include "support/safetensors.hpp"

namespace tessera::test {
namespace {

class Packer {
public:
  explicit Packer(std::string folder) : folder_(std::move(folder)) {}

  void add(const Computation& program, const Tensors& arguments, const CompileOptions& options = {}) {
    const std::string stem = fmt::format("{}/{}", folder_, count_++);
    Compiler().compile(program, Topology::parse("host:aarch64+dotprod:1x2"), options).save(stem + ".tsr");
    std::map<std::string, std::string> bytes;
    std::map<std::string, HostView> arrays;
    for (const auto& [side, tensors] :
         {std::pair("argument", arguments), {"result", interpret(program.program(), arguments)}}) {
      for (std::size_t n = 0; n < tensors.size(); ++n) {
        const std::string name = fmt::format("{}{}", side, n);
        for (const detail::Bits& bits : tensors[n].elements)
          bytes[name].append(reinterpret_cast<const char*>(&bits), detail::element_bytes(tensors[n].type.dtype()));
        arrays[name] = {bytes[name].data(), tensors[n].type};
      }
    }
    write_bytes(stem + ".safetensors", safetensors_of(arrays));
  }

  void add(const std::vector<TensorType>& types, const Body& body) {
    const Computation program = program_of(types, body);
    add(program, arguments_for(program));
  }

private:
  std::string folder_;
  int count_ = 0;
};

void pack(const std::string& folder) {
  Packer packer(folder);
  for (const WeightCase& one : weight_cases()) {
    const Computation program = one.program();
    const bool rounds = one.spelling.is_linear && one.order != WeightOrder::groups_across;
    if (rounds) packer.add(program, one.arguments(program), CompileOptions().set("activations=int8"));
    if (!rounds || one.rows <= 2) packer.add(program, one.arguments(program));
  }
  const TensorType heads(f32, {1, 150, 2, 16});
  packer.add({heads, heads, heads},
             [](const Values& x) { return Values{attention(x[0], x[1], x[2], {.causal = true})}; });
  packer.add({{bf16, {50, 70}}, {bf16, {70, 45}}},
             [](const Values& x) { return Values{gelu(matmul(x[0], x[1], f32))}; });
  packer.add({{f32, {2, 700}}}, [](const Values& x) { return Values{sort(x[0]), softmax(x[0]), transpose(x[0])}; });
  packer.add({{f64, {99}}},
             [](const Values& x) { return Values{exp(x[0]) * log1p(abs(x[0])) + tanh(x[0]) * sin(x[0])}; });
  packer.add({{f32, {80, 3, 3}}}, [](const Values& x) {
    return for_loop(
        30, x, [](const Value& /*trip*/, const Values& now) { return Values{clamp(matmul(now[0], now[0]), -2, 2)}; });
  });
}

}  // namespace
}  // namespace tessera::test

int main(int argc, char** argv) try {
  if (argc != 2) throw tessera::ProgramError("usage: pack FOLDER");
  tessera::test::pack(argv[1]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
