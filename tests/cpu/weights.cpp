#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include <regex>

#include "cpu/weight_cases.hpp"
#include "support/files.hpp"
#include "support/passes.hpp"

namespace tessera::test {
namespace {

CompileOptions in_bytes() { return CompileOptions().set("activations=int8"); }

std::string kernels_of(const Computation& computation, const CompileOptions& options = {}) {
  const auto backend = detail::make_backend(make_target(avx2().target())->traits(), options);
  detail::Program program = per_device(computation);
  for (const auto& pass : backend->graph_passes()) pass.run(program.graph);
  detail::StagedScript script = make_stages(program, *backend);
  coalesce_copies(script);
  group_stages(script, *backend, /*frugal=*/false);
  return detail::separated(
      detail::mapped(make_kernels(script, *backend).kernels, [](const detail::Kernel& any) { return to_text(any); }),
      "");
}

void check_case(const WeightCase& one, const Setup& setup) {
  INFO(one.to_string());
  const Computation program = one.program();
  CHECK_NO_FAULT(disagreement(program, one.arguments(program), setup));
}

std::string assembly_of(const Computation& computation, const Topology& topology) {
  const detail::TemporaryFolder folder;
  Compiler().compile(computation, topology, in_bytes().set("dump=" + folder / "dump"));
  std::string all;
  for (const auto& file : std::filesystem::recursive_directory_iterator(folder / "dump")) {
    if (file.path().extension() == ".s") all += detail::read_file(file.path());
  }
  return all;
}

/// The sums of neighbouring products, as Intel's manual defines these instructions.
llvm::Value* emulated(llvm::CallInst& call) {
  const llvm::StringRef name = call.getCalledFunction()->getName();
  llvm::IRBuilder<> builder(&call);
  const bool accumulates = name.contains("vpdpbusd");
  const auto lanes_of = [](const llvm::Value* x) {
    return llvm::cast<llvm::FixedVectorType>(x->getType())->getNumElements();
  };
  const auto wide = [&](unsigned n, bool has_sign) {
    llvm::Value* x = call.getArgOperand(n + (accumulates ? 1 : 0));
    return builder.CreateIntCast(x, llvm::FixedVectorType::get(builder.getInt32Ty(), lanes_of(x)), has_sign);
  };
  if (name.contains("psign")) {
    llvm::Value* signs = builder.CreateIntrinsic(call.getType(), llvm::Intrinsic::scmp,
                                                 {call.getArgOperand(1), llvm::Constant::getNullValue(call.getType())});
    return builder.CreateMul(call.getArgOperand(0), signs);
  }
  llvm::Value* products =
      builder.CreateMul(wide(0, call.getArgOperand(1)->getType()->getScalarSizeInBits() == 16), wide(1, true));
  const unsigned terms = lanes_of(products) / lanes_of(&call);
  llvm::Value* sum = accumulates ? call.getArgOperand(0) : nullptr;
  for (unsigned term = 0; term < terms; ++term) {
    const auto places = detail::mapped(detail::sequence(lanes_of(&call)),
                                       [&](std::int64_t n) { return static_cast<int>(n * terms + term); });
    llvm::Value* own = builder.CreateShuffleVector(products, places);
    sum = sum == nullptr ? own : builder.CreateAdd(sum, own);
  }
  if (sum->getType() == call.getType()) return sum;
  sum = builder.CreateBinaryIntrinsic(llvm::Intrinsic::smin, sum, llvm::ConstantInt::get(sum->getType(), INT16_MAX));
  sum = builder.CreateBinaryIntrinsic(llvm::Intrinsic::smax, sum,
                                      llvm::ConstantInt::getSigned(sum->getType(), INT16_MIN));
  return builder.CreateTrunc(sum, call.getType());
}

void emulate_x86(llvm::Module& module) {
  for (llvm::Function& function : module) {
    if (!function.getName().starts_with("llvm.x86.")) continue;
    while (!function.use_empty()) {
      auto& call = *llvm::cast<llvm::CallInst>(function.user_back());
      call.replaceAllUsesWith(emulated(call));
      call.eraseFromParent();
    }
  }
}

TEST_SUITE("compiler") {
  TEST_CASE("weights give the same in every spelling, order and number of rows") {
    for (const WeightCase& one : weight_cases()) check_case(one, {});
  }

  TEST_CASE("activations=int8 gives the same on activations that have 8 bits") {
    for (const WeightCase& one : weight_cases()) {
      if (one.spelling.is_linear && one.order != WeightOrder::groups_across)
        check_case(one, {in_bytes(), tolerance_of_rounding});
    }
  }

  TEST_CASE("so do the kernels for AVX-512 and VNNI, with their instructions emulated, and LLVM selects those") {
    for (const auto& [target, instruction] : {std::pair("host:x86-64-v4:1x1", "vpmaddubsw.*zmm"),
                                              {"host:x86-64-v4+avx512vnni:1x1", "vpdpbusd.*zmm"},
                                              {"host:x86-64-v3+avxvnni:1x1", "vex. *\tvpdpbusd.*ymm"},
                                              {"host:x86-64-v3:1x1", "vpmaddubsw.*ymm"}}) {
      INFO(std::string(target));
      const Topology topology = Topology::parse(target);
      Setup setup{in_bytes(), tolerance_of_rounding, {}, make_target(topology.target())->traits()};
      setup.options.before_optimization = emulate_x86;
      for (const std::size_t spelling : {0, 2}) {
        for (const WeightCase& one : {WeightCase{spellings()[spelling], WeightOrder::along_sum, 3},
                                      {spellings()[spelling], WeightOrder::along_sum, 19},
                                      {spellings()[spelling], WeightOrder::across, 2}}) {
          check_case(one, setup);
          CHECK(std::regex_search(assembly_of(one.program(), topology), std::regex(instruction)));
        }
      }
    }
  }

  TEST_CASE("rounding to 8 bits is never the default, is within half a step of each group, and keeps a NaN") {
    const WeightCase one{spellings()[2], WeightOrder::along_sum, 2};
    const Computation program = one.program();
    Tensors arguments = one.arguments(program);
    Random random(2);
    for (detail::Bits& bits : arguments[0].elements)
      bits = detail::from_double(f32, static_cast<double>(random.between(-1000, 1000)) / 1024);
    arguments[0].at({1, 7}) = detail::from_double(f32, NAN);
    CHECK_NO_FAULT(disagreement(program, arguments));

    const Tensor exact = interpret(program.program(), arguments)[0];
    const Tensor rounded = read(run(program, arguments, {in_bytes()}).results[0]);
    double worst = 0;
    for (std::int64_t column = 0; column < one.others; ++column) {
      worst = std::max(worst, std::abs(detail::to_double(f32, rounded.at({0, column})) -
                                       detail::to_double(f32, exact.at({0, column}))));
      CHECK(std::isnan(detail::to_double(f32, rounded.at({1, column}))));
    }
    // 160 weights of up to 4, each with an error of up to 1 / 254, which mostly cancel.
    CHECK(worst > 1e-4);
    CHECK(worst < 0.25);
  }

  TEST_CASE("weights are never stored decoded, and up to 16 rows pack none of them") {
    for (WeightCase one : weight_cases()) {
      one.others = one.order == WeightOrder::groups_across ? 1024 : 2048;
      one.groups = 2048 / one.group;
      INFO(one.to_string());
      const Computation program = one.program();
      const std::string kernels = kernels_of(program);
      CHECK_FALSE(mentions(kernels, fmt::format("f32[{}] global", one.others * one.groups * one.group)));
      if (one.rows <= 16) CHECK_FALSE(mentions(kernels, "pack over"));
      const bool has_integer_dots = one.spelling.is_linear && one.order != WeightOrder::groups_across;
      const std::string with_option = kernels_of(program, in_bytes());
      CHECK((mentions(with_option, "of bytes") || mentions(with_option, "of nibbles")) == has_integer_dots);
    }
  }

  TEST_CASE("large weights are decoded a tile at a time, also as the first operand and in a loop") {
    const auto check = [](const std::vector<TensorType>& types, const Body& body) {
      const Computation program = program_of(types, body);
      CHECK(Compiler().compile(program, avx2()).figures().temp_bytes < types[0].elements());
    };
    check({{bf16, {2048, 2048}}, {f32, {2048, 64}}},
          [](const Values& x) { return Values{matmul(convert(x[0], f32), x[1])}; });
    // A long sum is cut into parts.
    check({{bf16, {16384, 4096}}, {f32, {1, 16384}}},
          [](const Values& x) { return Values{matmul(x[1], convert(x[0], f32))}; });
    check({{i8, {2048, 2048}}, {i8, {2048, 64}}}, [](const Values& x) { return Values{matmul(x[0], x[1], i32)}; });
    check({{i8, {2048, 64, 32}}, {f16, {2048, 64}}, {f32, {1, 2048}}}, [](const Values& x) {
      const Value weights = dequantize(x[0], x[1]);
      return for_loop(20, {x[2]}, [&](const Value&, const Values& now) {
        return Values{tanh(matmul(now[0], transpose(weights)))};
      });
    });
  }

  TEST_CASE("a first operand that is decoded in bands gives the same") {
    for (const Dims& shape : {Dims{61, 72}, {72, 61}}) {
      const bool is_turned = shape[0] == 72;
      const auto product = [&](DType dtype, DType sum) {
        return program_of({{dtype, shape}, {dtype, {72, 40}}}, [&](const Values& x) {
          return Values{dot_general(x[0], x[1], {{is_turned ? 0 : 1}, {0}}, sum)};
        });
      };
      CHECK_NO_FAULT(fault_of(product(bf16, f32)));
      CHECK_NO_FAULT(fault_of(product(i8, i32)));
    }
  }
}

}  // namespace
}  // namespace tessera::test
