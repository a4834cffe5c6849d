// Triton's kernels take their sizes as arguments, so the same PTX can be counted at any.

#include <nlohmann/json.hpp>

#include "gpu/counts.hpp"
#include "runtime/drivers/cuda/symbols.hpp"
#include "runtime/drivers/gpu/common_symbols.hpp"
#include "support/files.hpp"
#include "support/simulated.hpp"

namespace benchmark {
namespace {

using namespace tessera;

constexpr double most_excess = 1.1;
// The blocks of a product are all alike. Those of causal attention differ in their work.
constexpr std::int64_t sample_of_product = 1;
constexpr std::int64_t sample_of_attention = 32;
constexpr std::int32_t side = 8192;
constexpr std::int32_t length = 4096;
constexpr std::int64_t heads = 128;
constexpr std::int64_t head_width = 128;
constexpr std::int64_t tritons_tile = 128;

struct Pairing {
  std::string kernel;
  std::string title;
  Dims array_bytes;
  std::vector<std::int32_t> sizes;
  std::int64_t blocks;
  std::int64_t sample;
  std::function<Value(const Builder&)> build;
};

std::vector<Pairing> pairings() {
  constexpr std::int64_t square = std::int64_t{side} * side;
  constexpr std::int64_t tiles = square / tritons_tile / tritons_tile;
  const auto attend = [](const Builder& builder) {
    const TensorType type{bf16, {heads, length, 1, head_width}};
    const Values all =
        detail::mapped(std::array{"q", "k", "v"}, [&](const char* name) { return builder.parameter(name, type); });
    return attention(all[0], all[1], all[2], {.causal = true});
  };
  const auto layer = [](const Builder& builder) {
    const Value a = builder.parameter("a", {bf16, {side, side}});
    const Value b = builder.parameter("b", a.type());
    return relu(matmul(a, b) + builder.parameter("bias", {bf16, {side}}));
  };
  const auto integers = [](const Builder& builder) {
    const Value a = builder.parameter("a", {i8, {side, side}});
    return matmul(a, transpose(builder.parameter("b", a.type())), i32);
  };
  return {{"attention_bf16",
           "Causal attention, 128 heads x 4096 x 128",
           Dims(4, 2 * heads * length * head_width),
           {length},
           heads * length / tritons_tile,
           sample_of_attention,
           attend},
          {"product_bf16",
           "bf16 product of 8192 cubed, ours with bias and ReLU",
           Dims(3, 2 * square),
           {side, side},
           tiles,
           sample_of_product,
           layer},
          {"product_i8_transposed",
           "i8 product of 8192 cubed, transposed",
           {square, square, 4 * square},
           {side, side},
           tiles,
           sample_of_product,
           integers}};
}

template <class Signature, class... Arguments>
void call(const detail::Symbol<Signature>& symbol, Arguments... arguments) {
  if (const int status = symbol.function(arguments...); status != 0)
    throw DeviceError("{} failed with status {}", symbol.name, status);
}

simulator::Counts count_ptx(const std::string& ptx, const nlohmann::json& launch, Pairing pairing, int processor) {
  simulator::reset(
      {.cuda_processor = processor, .counts = true, .sampled_blocks = pairing.sample, .prints_faults = true});
  const detail::SharedLibrary library{{test::on_simulator("cuda").libraries["driver"]}};
  const detail::CommonSymbols common{library, detail::CommonSymbols::Vendor::cuda};
  const detail::CudaSymbols cuda{library};
  void* context = nullptr;
  void* module = nullptr;
  void* kernel = nullptr;
  call(common.init, 0U);
  call(cuda.retain_context, &context, 0);
  call(cuda.push_context, context);
  call(common.load_module, &module, ptx.c_str());
  call(common.get_function, &kernel, module, launch.at("entry").get<std::string>().c_str());
  const int shared_bytes = launch.at("shared_bytes");
  call(cuda.set_kernel_attribute, kernel, detail::cuda::most_dynamic_shared_bytes, shared_bytes);

  std::vector<void*> arrays(pairing.array_bytes.size());
  std::vector<void*> arguments;
  for (std::size_t n = 0; n < arrays.size(); ++n) {
    call(common.allocate, &arrays[n], pairing.array_bytes[n]);
    arguments.push_back(static_cast<void*>(&arrays[n]));
  }
  for (std::int32_t& size : pairing.sizes) arguments.push_back(&size);
  void* no_scratch = nullptr;  // Triton adds two such arguments.
  arguments.insert(arguments.end(), 2, static_cast<void*>(&no_scratch));
  call(common.launch, kernel, pairing.blocks, 1, 1, launch.at("threads").get<unsigned>(), 1, 1, shared_bytes, nullptr,
       arguments.data(), nullptr);
  call(common.finish_stream, nullptr);

  for (void* array : arrays) call(common.free, array);
  call(common.unload_module, module);
  call(cuda.pop_context, nullptr);
  call(cuda.release_context, 0);
  return simulator::take_record().counts.at(0);
}

double ratio(std::int64_t ours, std::int64_t theirs) { return static_cast<double>(ours) / static_cast<double>(theirs); }

}  // namespace

void compare_with_triton(const std::string& folder, Misses& misses) {
  const nlohmann::json launches = nlohmann::json::parse(detail::read_file(folder + "/launches.json"));
  fmt::print(
      "\n| Without cuBLASLt | For | Instructions over Triton's | Sectors over Triton's | Conflicts | Triton's | Spills "
      "|\n");
  fmt::print("| --- | --- | ---: | ---: | ---: | ---: | ---: |\n");
  for (const Pairing& pairing : pairings()) {
    for (const int processor : {80, 90}) {
      const std::string name = fmt::format("{}.sm_{}", pairing.kernel, processor);
      const simulator::Counts theirs =
          count_ptx(detail::read_file(fmt::format("{}/{}.ptx", folder, name)), launches.at(name), pairing, processor);
      const Builder builder;
      const Counted counted = count(builder.build({pairing.build(builder)}), {}, CompileOptions().set("gpu_blas=false"),
                                    {.processor = processor, .blocks = pairing.sample});
      const simulator::Counts& ours = counted.total;
      const double instructions = ratio(ours.warp_instructions, theirs.warp_instructions);
      const double sectors =
          ratio(ours.loads.sectors + ours.stores.sectors, theirs.loads.sectors + theirs.stores.sectors);
      fmt::print("| {} | `sm_{}` | {:.2f} | {:.2f} | {} | {} | {} |\n", pairing.title, processor, instructions, sectors,
                 ours.bank_conflicts, theirs.bank_conflicts,
                 counted.spill_bytes ? fmt::to_string(*counted.spill_bytes) : "no `ptxas`");
      if (std::max(instructions, sectors) > most_excess || ours.bank_conflicts > theirs.bank_conflicts ||
          counted.spill_bytes.value_or(0) > 0)
        misses.push_back(name + " does worse than Triton's");
    }
  }
}

}  // namespace benchmark
