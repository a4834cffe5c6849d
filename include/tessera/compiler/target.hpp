#pragma once

// For users who bring a back end. This header follows LLVM's versions, not Tessera's promise of compatibility.

#include <memory>
#include <span>

#include <tessera/compiler/options.hpp>
#include <tessera/runtime/executable.hpp>

namespace tessera {

/// The instructions with which a GPU multiplies matrices.
enum class MatrixUnit : std::uint8_t {
  none,   ///< Multiply-adds.
  mma,    ///< NVIDIA's `mma.sync`, with `cp.async` and `ldmatrix`.
  wgmma,  ///< Those, and Hopper's `wgmma`.
  mfma,   ///< AMD's.
};

/// The instructions with which a CPU multiplies the four bytes of two lanes, and adds up the products.
enum class ByteDot : std::uint8_t {
  none,
  in_pairs,  ///< x86's `pmaddubsw` and `pmaddwd`.
  vnni,      ///< x86's `vpdpbusd`.
  sdot,      ///< Arm's.
};

/// What decides the shape of kernels.
struct ProcessorTraits {
  /// Whose intrinsics and conventions the kernels use.
  enum class Family : std::uint8_t { cpu, nvvm, rocdl, spirv };

  std::int64_t vector_bytes = 16;
  std::int64_t vector_registers = 16;
  std::int64_t cache_bytes = std::int64_t{512} << 10;  ///< That one core has to itself, or one block of a GPU.
  std::int64_t task_instructions = 8000;               ///< The least work that is worth handing to another thread.
  bool fused_multiply_add = false;
  Family family = Family::cpu;
  std::int64_t warp_lanes = 32;
  bool bf16_dot = false;  ///< AVX-512's `vdpbf16ps`, with vectors of 64 bytes.
  bool i16_dot = false;   ///< x86's `pmaddwd`.
  ByteDot byte_dot = ByteDot::none;

  // Of a GPU:
  MatrixUnit matrix_unit = MatrixUnit::none;
  std::int64_t mfma_i8_depth = 32;                     ///< The terms that one MFMA of i8 adds.
  std::int64_t shared_bytes = std::int64_t{32} << 10;  ///< The most that a block may have.
  GpuTiles product_tiles{};                            ///< The best for large shapes on its `matrix_unit`.
  GpuTiles attention_tiles{};
  GpuTiles gradient_tiles{};
  bool overlaps_kernels = false;  ///< A kernel can start before the one ahead of it has ended.
};

/// Turns LLVM modules into the code of an executable. Its functions are called from several threads at once.
class TESSERA_API Target {
public:
  Target() = default;
  Target(const Target&) = delete;
  Target& operator=(const Target&) = delete;
  virtual ~Target() = default;

  enum class Output : std::uint8_t { object, assembly };

  virtual ProcessorTraits traits() const = 0;
  /// Sets the triple, the data layout and the attributes of functions.
  virtual void configure(llvm::Module& module) const = 0;
  /// Runs between the hooks of `CompileOptions`.
  virtual void optimize(llvm::Module& module) const = 0;
  virtual std::string emit(llvm::Module& module, Output output) const = 0;
  /// A target that cannot link gets all kernels in one module, and its object is the executable's code.
  virtual bool can_link() const = 0;
  virtual std::string link(std::span<const std::string> objects) const = 0;
  /// Adds what the finished `code` says about each kernel to its properties.
  virtual void describe(std::string_view /*code*/, std::span<KernelInfo> /*kernels*/) const {}
};

/// The built-in target for `description`, for users' targets to build on.
TESSERA_API std::unique_ptr<Target> make_target(const TargetDescription& description,
                                                const GpuTargetOptions& options = {});

}  // namespace tessera
