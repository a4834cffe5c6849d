// The rest of libamdhip64.

#include <elf.h>

#include "runtime/drivers/hip/symbols.hpp"
#include "simulator/api/amd_code.hpp"
#include "simulator/api/code.hpp"

namespace simulator {
namespace {

/// What a thread has before it sets a GPU. A real one starts with GPU 0, which would hide a client's forgetting to.
constexpr int no_gpu = -1;

std::shared_ptr<const ptx::Module> load(const void* image) {
  require(std::strncmp(static_cast<const char*>(image), ELFMAG, SELFMAG) == 0, "this is no code object");
  Elf64_Ehdr header;
  std::memcpy(&header, image, sizeof header);
  require(header.e_machine == EM_AMDGPU && header.e_type == ET_DYN, "this is no linked code object");
  static const std::map<std::string, unsigned> processors{{"gfx90a", 0x3F}, {"gfx942", 0x4C}};
  if ((header.e_flags & 0xFF) != processors.at(machine().settings.hip_processor)) return nullptr;

  const std::string_view object(static_cast<const char*>(image), header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr));
  return remembered(object, [&] {
    ptx::Module all;
    for (const std::string& text : ptx_of_code_object(object))
      all.kernels.merge(ptx::parse(text, ptx::most_lanes).kernels);
    return all;
  });
}

}  // namespace

const Vendor vendor = Vendor::hip;
const Personality personality{.shared_bytes = 64 << 10,
                              .most_threads_in_row = UINT32_MAX,
                              .most_blocks = {INT32_MAX, INT32_MAX, INT32_MAX},
                              .load = load};

extern "C" {

const char* hip_error_name(int code) {
  switch (code) {
    case status::invalid_value: return "hipErrorInvalidValue";
    case status::out_of_memory: return "hipErrorOutOfMemory";
    case status::no_binary_for_gpu: return "hipErrorNoBinaryForGpu";
    case status::invalid_ptx: return "hipErrorInvalidKernelFile";
    case status::not_found: return "hipErrorNotFound";
    case status::illegal_address: return "hipErrorIllegalAddress";
    case status::launch_failed: return "hipErrorLaunchFailure";
    default: return "hipErrorUnknown";
  }
}

int hip_current_device(int* device) {
  return machine().serve("current_device",
                         [&] { *device = current_gpus(Vendor::hip).empty() ? no_gpu : current_gpus(Vendor::hip)[0]; });
}

int hip_set_device(int device) {
  return machine().serve("set_device", [&] {
    require(device >= no_gpu && device < machine().settings.gpus, "there is no GPU {}", device);
    current_gpus(Vendor::hip).assign(device == no_gpu ? 0 : 1, device);
  });
}

int hip_get_properties(void* properties, int /*device*/) {
  return machine().serve("get_properties", [&] {
    constexpr int architecture_offset = 396;  // Of `gcnArchName`, in HIP 5.
    const std::string name = machine().settings.hip_processor + ":xnack-";
    std::memcpy(static_cast<char*>(properties) + architecture_offset, name.c_str(), name.size() + 1);
  });
}

int hip_enable_peer(int peer, unsigned /*flags*/) { return enable_peer(peer); }

int hip_copy(void* to, const void* from, std::size_t bytes, int /*direction*/, void* stream) {
  return queue_copy(to, from, bytes, stream);
}

#define EXPORT_HIP(member, ...) SIMULATOR_EXPORT(hip_##member, __VA_ARGS__)
TESSERA_HIP_SYMBOLS(EXPORT_HIP)
}

}  // namespace simulator
