#include "kernel/tiler.hpp"

#include "kernel/rewrite.hpp"

namespace tessera::detail {

Tiler::Tiler(const StagedStep& group, const std::vector<Buffer>& buffers, const TileModel& model)
    : group_(group), buffers_(buffers) {
  const Dims sizes = model.tile_sizes();
  for (const int64_t dim : model.task_order()) {
    if (sizes[dim] < group.extent(dim)) divisions_.push_back({group.grid[dim], group.extent(dim), sizes[dim]});
  }
}

BufferSet Tiler::passed_on(const BufferSet& unshared) const {
  BufferSet found;
  for (const auto& [buffer, access] : uses_of(group_)) {
    if (unshared.contains(buffer)) found.insert(buffer);
  }
  for (std::size_t n = 0; n < group_.stages.size(); ++n) {
    const Stage& stage = group_.stages[n];
    for (const MemoryAccess& access : accesses(stage)) {
      const auto is_digit = [&](int64_t loop) { return digit_stride(stage, *access.address, loop).has_value(); };
      if (found.contains(access.buffer) && !std::ranges::all_of(group_.grid_loops(n), is_digit))
        found.erase(access.buffer);
    }
  }
  return found;
}

int64_t Tiler::tile_bytes(int64_t buffer) const {
  int64_t bytes = buffers_[buffer].bytes;
  for (const Division& division : divisions_) bytes = ceil_div(bytes, division.extent) * division.size;
  return bytes;
}

BoundKernel Tiler::kernel(const BufferSet& local) const {
  std::vector<MemoryAccess> first_uses;
  BufferSet seen;
  for (const Stage& stage : group_.stages) {
    for (const MemoryAccess& access : accesses(stage)) {
      if (seen.insert(access.buffer).second) first_uses.push_back(access);
    }
  }

  BoundKernel bound{{.grid = mapped(divisions_, &Division::tiles)}};
  Dims numbers;  // The script's buffer for each of the kernel's.
  for (const Space space : {Space::global, Space::local}) {
    for (const MemoryAccess& use : first_uses) {
      if (local.contains(use.buffer) != (space == Space::local)) continue;
      const int64_t bytes = space == Space::local ? tile_bytes(use.buffer) : buffers_[use.buffer].bytes;
      bound.kernel.add_buffer({use.dtype, elements_in(use.dtype, bytes), space});
      numbers.push_back(use.buffer);
      if (space == Space::global) bound.arguments.push_back(use.buffer);
    }
  }
  for (std::size_t n = 0; n < group_.stages.size(); ++n) bound.kernel.body.emplace_back(tiled(n, numbers, local));
  return bound;
}

/// The address in a buffer that holds just one tile: the tile's digits shrink, and those above them move down.
Affine Tiler::within_tile(Affine address, ExprBuilder& builder) const {
  std::map<int64_t, const Division*, std::greater<>> digits;  // By their strides.
  for (int64_t dim = 0; dim < std::ssize(divisions_); ++dim) {
    const Division& division = divisions_[dim];
    const Affine tile = builder.tile(dim, division.tiles());
    const int64_t scale = address.scale_of(tile.terms[0].atom);
    address = address - tile * scale;
    digits.emplace(scale / division.size, &division);
  }
  for (const auto& [stride, division] : digits) {
    const int64_t period = stride * division->extent;
    const int64_t shrunk = stride * division->size;
    const auto is_above = [&](Affine::Term term) { return term.scale % period == 0; };
    Affine lower = address;
    std::erase_if(lower.terms, is_above);
    address.constant -= floor_div(builder.range(lower).begin, period) * (period - shrunk);
    for (Affine::Term& term : address.terms) {
      if (is_above(term)) term.scale = term.scale / period * shrunk;
    }
  }
  return address;
}

/// One stage for one tile. `buffers` has the script's buffer for each of the kernel's.
Stage Tiler::tiled(std::size_t number, const Dims& buffers, const BufferSet& local) const {
  const Stage& whole = group_.stages[number];
  const Dims divided = mapped(divisions_, [&](const Division& division) { return division.loops[number]; });
  StageRewriter rewriter(whole);
  for (int64_t loop = 0; loop < std::ssize(whole.loops); ++loop) {
    const int64_t dim = index_of(divided, loop);
    if (dim < 0) {
      rewriter.keep_loop(loop);
      continue;
    }
    const Division& division = divisions_[dim];
    const Affine first = rewriter.builder.tile(dim, division.tiles()) * division.size;
    StageLoop part{division.size};
    if (division.extent % division.size != 0) part.limit = Affine{division.extent} - first;
    rewriter.indices[loop] = first + rewriter.builder.add_loop(part);
  }
  rewriter.readdress = [&](int64_t& buffer, Affine& address) {
    if (local.contains(buffer)) address = within_tile(address, rewriter.builder);
    buffer = index_of(buffers, buffer);
  };
  return merge_loops(rewriter.finish());
}

}  // namespace tessera::detail
