#include "runtime/drivers/gpu/common_gpu.hpp"
#include "runtime/drivers/hip/symbols.hpp"

namespace tessera::detail {
namespace {

class HipGpu final : public CommonGpu {
public:
  HipGpu(const CommonSymbols& shared, const HipSymbols& own_symbols, int64_t number)
      : CommonGpu(shared), hip_(own_symbols) {
    ordinal = number;
    check(common.get_device.function(&device, static_cast<int>(number)), common.get_device.name);
    find_address();
    // The properties' layout changes between versions, so it looks for the architecture's name, such as
    // `gfx942:xnack-`.
    std::string properties(hip::properties_bytes, '\0');
    check(hip_.get_properties.function(properties.data(), device), hip_.get_properties.name);
    const std::size_t start = properties.rfind("gfx");
    if (start == std::string::npos) throw DeviceError("HIP does not name the architecture of GPU {}", ordinal);
    target = {"hip", Scanner(std::string_view(properties).substr(start), "the architecture").word(), {}};
  }

  std::unique_ptr<GpuModule> load_moves() override { return load(embedded_moves(target.processor)); }
  std::unique_ptr<GpuModule> load(const std::string& code) override {
    std::vector<Handle> modules;
    modules.push_back(load_image(code));
    return adopt(std::move(modules));
  }
  int64_t most_blocks_in_row(int64_t threads) const override { return UINT32_MAX / threads; }

  std::vector<std::string> missing(const TargetDescription& wanted, std::string_view code) const override {
    if (!code.empty() && !code.starts_with("\177ELF")) return {"an assembler; compile with gpu_code=binary"};
    if (wanted.processor != target.processor) return {"that architecture: it is " + target.processor};
    return {};
  }

  void copy(void* to, const void* from, std::size_t bytes, void* stream) const override {
    call(hip_.copy, to, from, bytes, hip::any_direction, stream);
  }
  void enable_peer(const CommonGpu& peer) const override {
    attempt(CommonSymbols::peer_already_enabled, hip_.enable_peer, peer.device, 0);
  }

private:
  int enter() const override {
    int before = 0;
    check(hip_.current_device.function(&before), hip_.current_device.name);
    check(hip_.set_device.function(device), hip_.set_device.name);
    return before;
  }
  void leave(int before) const noexcept override { hip_.set_device.function(before); }
  std::string error_text(int status) const override { return hip_.error_name.function(status); }

  HipSymbols hip_;
};

}  // namespace

Gpus open_hip(const GpuOptions& options, const ChooseGpus& choose) {
  if (options.context != nullptr) throw ProgramError("HIP has no contexts; choose its GPU in GpuOptions::ordinals");
  const SharedLibrary library =
      open_library(options, "driver",
                   {"libamdhip64.so.7", "libamdhip64.so.6", "/opt/rocm/lib/libamdhip64.so", "libamdhip64.so.5"})
          .required("the HIP runtime");
  const CommonSymbols common(library, CommonSymbols::Vendor::hip);
  const HipSymbols hip(library);
  int count = 0;
  int status = common.init.function(0);
  if (status == 0) status = common.count_devices.function(&count);
  if (status != 0)
    throw DeviceError("the HIP runtime does not start: {} ({})", hip.error_name.function(status), status);

  Gpus gpus;
  for (const int64_t ordinal : choose(count)) gpus.push_back(std::make_unique<HipGpu>(common, hip, ordinal));
  enable_peers(gpus);
  return gpus;
}

}  // namespace tessera::detail
