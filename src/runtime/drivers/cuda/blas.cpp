// cuBLASLt's matrices are column-major, so it is given the transposed product: C' = B' A'.

#include "runtime/drivers/cuda/blas.hpp"

namespace tessera::detail {
namespace {

/// What all of the `addresses` are aligned to, up to the 16 bytes of a GPU's widest access. To tell more apart would
/// let the algorithm, and so the result's bits, depend on where an allocator happens to put things.
std::uint32_t common_alignment(std::initializer_list<const void*> addresses) {
  std::uintptr_t bits = 16;
  for (const void* address : addresses) bits |= reinterpret_cast<std::uintptr_t>(address);
  return 1U << std::countr_zero(bits);
}

/// A part of `buffer` that is aligned, and has the same size wherever that lies.
std::span<std::byte> aligned_workspace(std::span<std::byte> buffer) {
  if (std::ssize(buffer) <= workspace_alignment) return {};
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(buffer.data()) % workspace_alignment;
  return buffer.subspan(skipped, buffer.size() - workspace_alignment);
}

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

std::optional<blas::Choice> Blas::choose(const Descriptors& descriptors, std::uint32_t alignment,
                                         std::uint64_t workspace_bytes) const {
  void* handle = nullptr;
  call(symbols_.create_wishes, &handle);
  const CommonGpu::Handle wishes = gpu_.own(handle, symbols_.destroy_wishes);
  call(symbols_.set_wish, handle, blas::most_workspace, &workspace_bytes, sizeof workspace_bytes);
  call(symbols_.set_wish, handle, blas::reduction_schemes, &blas::reduce_in_compute_type, sizeof(std::uint32_t));
  for (int matrix = 0; matrix < 4; ++matrix)
    call(symbols_.set_wish, handle, blas::alignment_of_a + matrix, &alignment, sizeof alignment);

  const auto& [a, b, c] = descriptors.layouts;
  blas::Choice choice{};
  int found = 0;
  const CommonGpu::Current current(gpu_);
  const int status = symbols_.choose.function(handle_.get(), descriptors.product.get(), a.get(), b.get(), c.get(),
                                              c.get(), handle, 1, &choice, &found);
  if (status == blas::not_supported) return std::nullopt;
  check(status, symbols_.choose.name);
  return found > 0 ? std::optional(choice) : std::nullopt;
}

bool Blas::multiply(const MatrixProduct& product, std::span<std::byte* const> buffers, std::span<std::byte> workspace,
                    void* stream) {
  auto known = described_.find(&product);
  if (known == described_.end()) known = described_.emplace(&product, describe(product)).first;
  auto& [description, layouts, choices] = known->second;

  const void* first = buffers[product.b.buffer];
  const void* second = buffers[product.a.buffer];
  void* result = buffers[product.c.buffer];
  workspace = aligned_workspace(workspace);
  const std::uint32_t alignment = common_alignment({first, second, result});
  if (!choices.contains(alignment)) choices.emplace(alignment, choose(known->second, alignment, workspace.size()));
  std::optional<blas::Choice>& choice = choices.at(alignment);
  if (!choice) return false;

  static constexpr std::array<float, 2> single{0, 1};
  static constexpr std::array<double, 2> twice{0, 1};
  const auto factor = [&](int value) {
    return product.c.dtype == f64 ? static_cast<const void*>(&twice.at(value)) : &single.at(value);
  };
  const CommonGpu::Current current(gpu_);
  const int status = symbols_.multiply.function(
      handle_.get(), description.get(), factor(1), first, layouts[0].get(), second, layouts[1].get(), factor(0), result,
      layouts[2].get(), result, layouts[2].get(), choice->algorithm.data(), workspace.data(), workspace.size(), stream);
  if (status == blas::not_supported) choice.reset();
  else check(status, symbols_.multiply.name);
  return choice.has_value();
}

}  // namespace tessera::detail
