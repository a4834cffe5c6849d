#pragma once

#include "runtime/drivers/cuda/symbols.hpp"
#include "runtime/drivers/gpu/common_gpu.hpp"

namespace tessera::detail {

/// cuBLASLt for one stream. f32 is computed in f32 unless the product allows TF32.
class Blas {
public:
  Blas(CommonGpu& gpu, const BlasSymbols& symbols);

  /// Returns false if the library has no kernel for it. `product` outlives this object.
  bool multiply(const MatrixProduct& product, int64_t trip, std::span<std::byte* const> buffers,
                std::span<std::byte> workspace, void* stream);

private:
  struct Descriptors {
    CommonGpu::Handle product;
    std::array<CommonGpu::Handle, 3> layouts;
    std::optional<blas::Choice> choice;
  };
  std::optional<blas::Choice> choose(const Descriptors& descriptors, std::uint32_t alignment,
                                     std::uint64_t workspace_bytes) const;
  Descriptors describe(const MatrixProduct& product) const;
  void check(int status, const char* function) const;

  template <class... Parameters>
  void call(const Symbol<int(Parameters...)>& symbol, std::type_identity_t<Parameters>... arguments) const {
    const CommonGpu::Current current(gpu_);
    check(symbol.function(arguments...), symbol.name);
  }

  CommonGpu& gpu_;
  const BlasSymbols& symbols_;
  CommonGpu::Handle handle_;
  std::map<const MatrixProduct*, Descriptors> described_;
};

}  // namespace tessera::detail
