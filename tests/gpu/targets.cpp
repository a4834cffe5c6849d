#include <sstream>

#include "image/image.hpp"
#include "support/check.hpp"
#include "support/files.hpp"

namespace tessera::test {
namespace {

Computation of_rows(Value (*function)(const Input&)) {
  const Builder builder;
  return builder.build({function(builder.parameter("x", {f32, {512, 1024}}))});
}

Computation softmax_rows() {
  return of_rows([](const Input& x) { return softmax(x.value); });
}

/// Of causal attention, in which four heads of queries read each head of keys and values.
Computation shared_heads_gradient() {
  const Builder builder;
  const Value q = builder.parameter("q", {bf16, {4, 2048, 8, 4, 128}});
  const Value k = builder.parameter("k", {bf16, {4, 2048, 8, 128}});
  const Value v = builder.parameter("v", k.type());
  const Value change = builder.parameter("change", q.type());
  const auto scores_of = [](const Value& a, const Value& b) { return einsum("bthgd,bshd->bhgts", a, b, f32); };
  const auto for_keys = [](const Value& a, const Value& b) { return einsum("bhgts,bthgd->bshd", convert(a, bf16), b); };

  const Value scores = scores_of(q, k) * 0.125;
  const TensorType places{i32, scores.shape()};
  const Value is_seen = builder.iota(places, 3) >= builder.iota(places, 4);
  const Value masked = select(is_seen, scores, -HUGE_VAL);
  const Value exponentials = exp(masked - max(masked, {4}, keep_dims));
  const Value totals = sum(exponentials, {4}, keep_dims);
  const Value of_weights = convert(convert(scores_of(change, v), bf16), f32);
  const Value common = sum(of_weights * (1 / square(totals)) * exponentials, {4}, keep_dims);
  const Value of_scores = select(is_seen, (of_weights / totals - common) * exponentials, 0) * 0.125;
  return builder.build({for_keys(of_scores, q), for_keys(exponentials / totals, change)});
}

std::string code_of(const Executable& executable) { return executable.image()->script.value_or(detail::Script{}).code; }

TEST_SUITE("compiler") {
  TEST_CASE("a softmax or a layer norm is one GPU kernel, with warp shuffles and wide loads") {
    const CompileOptions text = CompileOptions().set("gpu_code=assembly");
    // SPIR-V loads a word element by element. The first load tells the driver that the word is aligned.
    const std::vector<std::tuple<Topology, std::string, std::string>> targets{
        {Topology::cuda("sm_80"), "shfl.sync.bfly", "ld.global.nc.v"},
        {Topology::hip("gfx90a"), "ds_bpermute", "global_load_dwordx4"},
        {Topology::opencl(), "OpGroupNonUniformShuffleXor", "Aligned 16"}};
    const auto loads_of = [](const Executable& executable) {
      std::istringstream code(code_of(executable));
      std::string loads;
      for (std::string line; std::getline(code, line);) loads += mentions(line, "OpStore") ? "" : line;
      return loads;
    };
    const Builder builder;
    const Computation odd_rows = builder.build({softmax(builder.parameter("x", {f32, {512, 1023}}))});
    for (const auto& [topology, shuffle, wide] : targets) {
      for (const Computation& program : {softmax_rows(), of_rows([](const Input& x) { return layer_norm(x.value); })}) {
        const Executable executable = Compiler().compile(program, topology, text);
        CHECK((executable.kernels().size() == 1 && executable.figures().temp_bytes == 0));
        CHECK(mentions(code_of(executable), shuffle));
        CHECK(mentions(loads_of(executable), wide));
      }
      CHECK_FALSE(mentions(loads_of(Compiler().compile(odd_rows, topology, text)), wide));
    }
    CHECK(mentions(code_of(Compiler().compile(of_rows(transpose), Topology::cuda("sm_100"), text)), "st.shared"));
  }

  TEST_CASE("an object carries its kernel table, and is the same every time") {
    for (const Topology& topology : {Topology::hip("gfx942"), Topology::cuda("sm_90")}) {
      const Executable executable = Compiler().compile(softmax_rows(), topology);
      CHECK((executable.serialize() == Compiler().compile(softmax_rows(), topology).serialize()));
      std::map<std::string, std::int64_t> table = executable.kernels()[0].properties;
      CHECK((table["arguments"] == 2 && table["threads"] == 256));
      if (!code_of(executable).starts_with("\177ELF") && topology.target().platform == "cuda") {
        MESSAGE("skipped: there is no CUDA toolkit, so the code is PTX");
        continue;
      }
      CHECK((table["registers"] > 8 && table["shared_bytes"] >= 4096 && table.at("spill_bytes") == 0));
    }
  }

  TEST_CASE("the loads of a large tile's epilogue do not make its sums spill") {
    const Builder builder;
    const Value x = builder.parameter("x", {bf16, {4096, 672}});
    const Value w = builder.parameter("w", {bf16, {672, 4096}});
    const Value total = builder.parameter("total", {f32, {4096, 4096}});
    const Computation program = builder.build({total + dot_general(x, w, {{1}, {0}}, f32)});
    const CompileOptions own = CompileOptions().set("gpu_blas=false");
    const Executable executable = Compiler().compile(program, Topology::cuda("sm_90"), own);
    CHECK(mentions(code_of(executable), "nounroll"));
    const std::map<std::string, std::int64_t> table = executable.kernels().at(0).properties;
    if (table.contains("spill_bytes")) CHECK(table.at("spill_bytes") == 0);
  }

  TEST_CASE("the gradients of keys and values that several heads share leave room for their addresses") {
    const Executable executable = Compiler().compile(shared_heads_gradient(), Topology::cuda("sm_90"));
    CHECK(mentions(code_of(executable), "wgmma"));
    for (const KernelInfo& kernel : executable.kernels()) {
      if (kernel.properties.contains("spill_bytes")) CHECK(kernel.properties.at("spill_bytes") == 0);
    }
  }

  TEST_CASE("in a cubin, the tiles of a matrix unit are aligned behind the kernel's other shared memory") {
    const Builder builder;
    const Value x = builder.parameter("x", {bf16, {2, 520, 1, 32}});
    const Computation program = builder.build({attention(x, x, x, {.causal = true})});
    for (const char* processor : {"sm_80", "sm_90"}) {
      const Executable executable = Compiler().compile(program, Topology::cuda(processor));
      const std::map<std::string, std::int64_t> table = executable.kernels().back().properties;
      if (!table.contains("shared_bytes")) {
        MESSAGE("skipped: there is no CUDA toolkit, so the code is PTX");
        continue;
      }
      const std::int64_t before_tiles = table.at("shared_bytes") - table.at("dynamic_shared_bytes");
      CHECK((before_tiles > 0 && before_tiles % 1024 == 0));
    }
  }

  TEST_CASE("from Hopper on, a short kernel starts early, and so takes no load for one of constant data") {
    const CompileOptions text = CompileOptions().set("gpu_code=assembly");
    const Builder builder;
    const Computation long_kernel = builder.build({softmax(builder.parameter("x", {f32, {1 << 16, 1024}}))});
    const auto check = [&](const Computation& program, const char* processor, bool is_early) {
      const Executable executable = Compiler().compile(program, Topology::cuda(processor), text);
      CHECK(executable.kernels().at(0).properties.contains("starts_early") == is_early);
      CHECK(mentions(code_of(executable), "griddepcontrol.wait") == is_early);
      CHECK(mentions(code_of(executable), "ld.global.nc") != is_early);
    };
    check(softmax_rows(), "sm_90", true);
    check(softmax_rows(), "sm_100", true);
    check(softmax_rows(), "sm_80", false);
    check(long_kernel, "sm_90", false);
  }

  TEST_CASE("SPIR-V does not depend on what the process compiled before") {
    const Builder builder;
    Value x = builder.parameter("x", {f32, {40, 90}});
    for (int n = 0; n < 6; ++n) x = softmax(slice_in_dim(transpose(x), 0, 1, x.extent(1)));
    const Computation program = builder.build({x});
    const std::string first = code_of(Compiler().compile(program, Topology::opencl()));
    for (int n = 0; n < 8; ++n) CHECK((code_of(Compiler().compile(program, Topology::opencl())) == first));
  }

  TEST_CASE("a device library is needed only by the programs that call into it") {
    const CompileOptions bare = CompileOptions().set("cuda_toolkit=/nowhere").set("rocm_device_libs=/nowhere");
    CHECK(mentions(code_of(Compiler().compile(softmax_rows(), Topology::cuda("sm_90"), bare)), ".entry kernel0"));
    CHECK(code_of(Compiler().compile(softmax_rows(), Topology::hip("gfx942"), bare)).starts_with("\177ELF"));
    CHECK_REFUSED("libdevice.10.bc, which is not in /nowhere; set the option cuda_toolkit",
                  Compiler().compile(of_rows(sin), Topology::cuda("sm_90"), bare));
    CHECK_REFUSED("ocml.bc, which is not in /nowhere; set the option rocm_device_libs",
                  Compiler().compile(of_rows(sin), Topology::hip("gfx942"), bare));
    CHECK(mentions(code_of(Compiler().compile(softmax_rows(), Topology::cuda("sm_110"))), ".target sm_103"));
    CHECK_REFUSED("valid: sm_80", Compiler().compile(softmax_rows(), Topology::cuda("sm_35")));
  }

  TEST_CASE("a sum of many arrays stays within a GPU's limit on arguments") {
    const Builder builder;
    Value total = builder.parameter("", {f32, {64}});
    for (int n = 0; n < 300; ++n) total = total + builder.parameter("", {f32, {64}});
    const Executable executable = Compiler().compile(builder.build({total}), Topology::opencl());
    for (const KernelInfo& kernel : executable.kernels()) CHECK(kernel.properties.at("arguments") <= 120);
  }
}

}  // namespace
}  // namespace tessera::test
