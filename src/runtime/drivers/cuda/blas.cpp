// cuBLASLt's matrices are column-major, so it is given the transposed product: C' = B' A'.

#include "runtime/drivers/cuda/blas.hpp"

namespace tessera::detail {
namespace {

constexpr std::size_t workspace_bytes = std::size_t{32} << 20;

int data_type(DType dtype) {
  return dtype == f16    ? blas::real_16f
         : dtype == bf16 ? blas::real_16bf
         : dtype == f32  ? blas::real_32f
                         : blas::real_64f;
}

}  // namespace

Blas::Blas(CommonGpu& gpu, const BlasSymbols& symbols) : gpu_(gpu), symbols_(symbols) {
  void* handle = nullptr;
  call(symbols.create, &handle);
  handle_ = gpu.own(handle, symbols.destroy);
  workspace_ = gpu.own(gpu.allocate(workspace_bytes, MemoryKind::device), gpu.common.free);
}

void Blas::check(int status, const char* function) const {
  if (status != 0) throw DeviceError("{} failed on GPU {} with status {}", function, gpu_.ordinal, status);
}

Blas::Descriptors Blas::describe(const MatrixProduct& product) const {
  Descriptors descriptors;
  void* handle = nullptr;
  call(symbols_.create_product, &handle, product.c.dtype == f64 ? blas::compute_64f : blas::compute_32f,
       data_type(product.c.dtype));
  descriptors.product = gpu_.own(handle, symbols_.destroy_product);

  const std::array matrices{std::tuple(product.b, product.depth, product.columns),
                            std::tuple(product.a, product.rows, product.depth),
                            std::tuple(product.c, product.rows, product.columns)};
  for (std::size_t n = 0; n < matrices.size(); ++n) {
    const auto [matrix, rows, columns] = matrices[n];
    const std::int32_t transposed = matrix.column_stride == 1 ? 0 : 1;
    if (transposed == 0)
      call(symbols_.create_layout, &handle, data_type(matrix.dtype), columns, rows, matrix.row_stride);
    else call(symbols_.create_layout, &handle, data_type(matrix.dtype), rows, columns, matrix.column_stride);
    descriptors.layouts[n] = gpu_.own(handle, symbols_.destroy_layout);
    const auto batch = static_cast<std::int32_t>(product.batch);
    call(symbols_.set_layout, handle, blas::batch_count, &batch, sizeof batch);
    call(symbols_.set_layout, handle, blas::batch_stride, &matrix.batch_stride, sizeof matrix.batch_stride);
    if (n < 2)
      call(symbols_.set_product, descriptors.product.get(), n == 0 ? blas::transpose_a : blas::transpose_b, &transposed,
           sizeof transposed);
  }
  return descriptors;
}

bool Blas::multiply(const MatrixProduct& product, std::span<void* const> arguments, void* stream) {
  auto known = described_.find(&product);
  if (known == described_.end()) known = described_.emplace(&product, describe(product)).first;
  auto& [description, layouts, declined] = known->second;
  if (declined) return false;

  static constexpr std::array<float, 2> single{0, 1};
  static constexpr std::array<double, 2> twice{0, 1};
  const auto factor = [&](int value) {
    return product.c.dtype == f64 ? static_cast<const void*>(&twice.at(value)) : &single.at(value);
  };
  void* result = arguments[product.c.argument];
  const CommonGpu::Current current(gpu_);
  const int status = symbols_.multiply.function(
      handle_.get(), description.get(), factor(1), arguments[product.b.argument], layouts[0].get(),
      arguments[product.a.argument], layouts[1].get(), factor(0), result, layouts[2].get(), result, layouts[2].get(),
      nullptr, workspace_.get(), workspace_ ? workspace_bytes : 0, stream);
  declined = status == blas::not_supported;
  if (!declined) check(status, symbols_.multiply.name);
  return !declined;
}

}  // namespace tessera::detail
