// Products that stand among other stages, as those of a sweep do.

#include "gpu/passes.hpp"
#include "gpu/products/block_product.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t largest_part = 8;

class ProductMapper {
public:
  ProductMapper(Kernel& kernel, const ProcessorTraits& traits) : kernel_(kernel), traits_(traits) {}

  void run() {
    for (int64_t number = 0; number < std::ssize(kernel_.buffers); ++number) {
      KernelBuffer& buffer = kernel_.buffers[number];
      if (buffer.space != Space::registers || buffer.line == 0) continue;
      held_[number] = {buffer.elements / buffer.line, buffer.line, buffer.line};
      buffer.line = 0;
    }
    if (held_.empty()) use_multiply_adds();
    else use_matrix_unit();
    for_each_stage(kernel_.body, [&](Stage& stage) {
      if (stage.mapping.order.empty() && widest_held(stage)) stage = on_registers(stage);
    });
    if (layout_.unit == MatrixUnit::none) return;
    settle_carried(kernel_.body, {});
    store_whole_words();
  }

private:
  /// A tile in registers.
  struct Held {
    int64_t rows;
    int64_t columns;
    int64_t padded_columns;
  };

  void use_matrix_unit() {
    layout_ = ThreadLayout::by_rows(traits_.matrix_unit, kernel_.threads / traits_.warp_lanes);
    for_each_stage(kernel_.body, [&](Stage& stage) {
      if (stage.kind == Stage::Kind::pack) spread_over_words(stage, kernel_.threads);
    });
  }

  void use_multiply_adds() {
    kernel_.body = in_slices(std::move(kernel_.body), 0);
    for_each_stage(kernel_.body, [&](const Stage& stage) { hold_companions(stage); });
  }

  Statements in_slices(Statements statements, int64_t depth) {
    Statements all;
    for (Statement& statement : statements) {
      if (auto* loop = std::get_if<TileLoop>(&statement)) loop->body = in_slices(std::move(loop->body), depth + 1);
      const auto* stage = std::get_if<Stage>(&statement);
      const bool is_unmapped = stage != nullptr && stage->kind == Stage::Kind::product && stage->mapping.order.empty();
      if (is_unmapped) all = joined(std::move(all), in_slices(*stage, depth));
      else all.push_back(std::move(statement));
    }
    return all;
  }

  Statements in_slices(const Stage& stage, int64_t depth) {
    ProductLoops loops{.summed = summed_in_order(stage)};
    const LoopSet second = stage.dependencies()[stage.next[1]];
    for (const int64_t loop : stage.loops_of(StageLoop::Kind::parallel)) {
      const bool is_column = second.has(loop) || stage.stride(stage.stores[0].address, loop) == 1;
      (is_column ? loops.columns : loops.rows).push_back(loop);
    }
    const ProductSizes sizes = loops.sizes(stage);
    const ProductTiles tiles = square_tiles(sizes, stage.exprs[stage.next[0]].dtype, largest_part);
    BlockProduct product(stage, std::move(loops), tiles, {kernel_, slices_, depth}, traits_);
    if (detail::product(product.grid()) > 1) throw InternalError("a product of tiles is too large for one block");
    if (!stage.resumes) return product.whole();
    hold(stage.stores[0].buffer, {tiles.rows, sizes.columns, tiles.columns});
    return {product.add_to(stage.stores[0].buffer)};
  }

  void hold(int64_t buffer, const Held& tile) {
    kernel_.buffers[buffer].space = Space::registers;
    kernel_.buffers[buffer].elements = tile.rows * tile.padded_columns;
    held_.emplace(buffer, tile);
  }

  /// A tile that a map writes together with one in registers goes there too.
  void hold_companions(const Stage& stage) {
    const auto held = std::ranges::find_if(stage.stores, [&](const Store& any) { return held_.contains(any.buffer); });
    if (held == stage.stores.end()) return;
    for (const Store& store : stage.stores) hold(store.buffer, held_.at(held->buffer));
  }

  /// The access of registers that says which loops of a stage are rows and which are columns.
  std::optional<MemoryAccess> widest_held(const Stage& stage) const {
    std::vector<MemoryAccess> all = accesses(stage);
    std::erase_if(all, [&](const MemoryAccess& any) { return !held_.contains(any.buffer); });
    if (all.empty()) return std::nullopt;
    if (stage.kind == Stage::Kind::product) return all.back();
    return std::ranges::max(all, std::less(), [&](const MemoryAccess& any) { return held_.at(any.buffer).columns; });
  }

  /// With one loop for the rows and one for the columns, of which each thread takes the places that it holds.
  Stage on_registers(const Stage& source) const {
    const MemoryAccess widest = widest_held(source).value();
    const Held& tile = held_.at(widest.buffer);
    const bool is_product = source.kind == Stage::Kind::product;
    ProductLoops loops;
    for (int64_t loop = 0; loop < std::ssize(source.loops); ++loop) {
      if (is_product && source.loops[loop].kind == StageLoop::Kind::reduced) loops.summed.push_back(loop);
      else (source.stride(*widest.address, loop) < tile.columns ? loops.columns : loops.rows).push_back(loop);
    }

    StageRewriter rewriter(source);
    StageLoop columns{tile.padded_columns};
    if (source.kind == Stage::Kind::reduce) columns.kind = StageLoop::Kind::reduced;
    const int64_t used = source.steps(loops.columns);
    if (!held_.contains(source.stores[0].buffer) && used < columns.extent) columns.limit = Affine{used};
    const Affine row = rewriter.builder.add_loop({tile.rows});
    const Affine column = rewriter.builder.add_loop(columns);
    rewriter.set_digits(loops.rows, row);
    rewriter.set_digits(loops.columns, column);
    if (is_product)
      rewriter.set_digits(loops.summed,
                          rewriter.builder.add_loop({source.steps(loops.summed), StageLoop::Kind::reduced}));
    rewriter.readdress = [&](int64_t& buffer, Affine& address) {
      if (!is_product && held_.contains(buffer) && held_.at(buffer).padded_columns > 1)
        address = row * held_.at(buffer).padded_columns + column;
    };
    Stage stage = rewriter.finish();
    spread_over_tile(stage, layout_);
    return stage;
  }

  Stage cleared(int64_t buffer) const {
    const Held& tile = held_.at(buffer);
    NestBuilder builder;
    const Affine row = builder.add_loop({tile.rows});
    const Affine place = row * tile.padded_columns + builder.add_loop({tile.padded_columns});
    const Ref zero = builder.constant(kernel_.buffers[buffer].dtype, 0);
    Stage stage = builder.finish(Stage::Kind::map, {{buffer, place, zero}});
    spread_over_tile(stage, layout_);
    return stage;
  }

  /// A thread has only scraps of the rows of a narrow result, so those pass through shared memory.
  void store_whole_words() {
    for (Statement& statement : std::exchange(kernel_.body, {})) {
      const auto* stage = std::get_if<Stage>(&statement);
      if (stage == nullptr || !stores_scraps(*stage)) kernel_.body.push_back(std::move(statement));
      else kernel_.body = joined(std::move(kernel_.body), through_shared_memory(*stage));
    }
  }

  KernelBuffer tile_for_result(const Stage& stage) const {
    const DType dtype = stage.exprs[stage.stores[0].value].dtype;
    const int64_t pitch = stage.loops[column_loop].extent + elements_in(dtype, word_bytes);
    return {dtype, stage.loops[row_loop].extent * pitch, Space::local};
  }

  bool stores_scraps(const Stage& stage) const {
    if (stage.kind != Stage::Kind::map || stage.mapping.spread.empty() || stage.stores.size() != 1) return false;
    const KernelBuffer& result = kernel_.buffers[stage.stores[0].buffer];
    return result.space == Space::global && is_narrow_float(result.dtype) && stage.loops[column_loop].extent > 1 &&
           2 * tile_for_result(stage).bytes() <= traits_.shared_bytes;
  }

  Statements through_shared_memory(const Stage& stage) {
    const KernelBuffer tile = tile_for_result(stage);
    const int64_t shared = kernel_.add_buffer(tile);
    const auto place_in = [&](StageRewriter& rewriter) {
      rewriter.keep_loops();
      return rewriter.indices[row_loop] * (tile.elements / stage.loops[row_loop].extent) +
             rewriter.indices[column_loop];
    };
    StageRewriter first(stage);
    const Store kept{shared, place_in(first), first.copy(stage.stores[0].value)};
    Stage into_tile = first.builder.finish(Stage::Kind::map, {kept});
    spread_over_tile(into_tile, layout_);
    StageRewriter second(stage);
    second.replace(stage.stores[0].value, second.builder.load(shared, tile.dtype, place_in(second), always));
    return {into_tile, second.finish()};
  }

  /// A loop can carry only registers that hold something. Those that it fills for later statements start as zeros.
  void settle_carried(Statements& statements, BufferSet filled) const {
    Statements source = std::exchange(statements, {});
    for (auto at = source.begin(); at != source.end(); ++at) {
      if (const auto* stage = std::get_if<Stage>(&*at)) {
        for (const Store& store : stage->stores) filled.insert(store.buffer);
      }
      if (auto* loop = std::get_if<TileLoop>(&*at)) {
        const BufferUses later = uses_of(TileLoop{.body = {at + 1, source.end()}});
        for (const int64_t buffer : std::exchange(loop->carried, {})) {
          const bool is_empty = held_.contains(buffer) && !filled.contains(buffer);
          if (is_empty && !later.contains(buffer)) continue;
          if (is_empty) statements.emplace_back(cleared(buffer));
          filled.insert(buffer);
          loop->carried.push_back(buffer);
        }
        settle_carried(loop->body, filled);
      }
      statements.push_back(std::move(*at));
    }
  }

  Kernel& kernel_;
  const ProcessorTraits& traits_;
  ThreadLayout layout_;
  SliceBuffers slices_;
  std::map<int64_t, Held> held_;
};

}  // namespace

void map_products(Kernel& kernel, const ProcessorTraits& traits) { ProductMapper(kernel, traits).run(); }

}  // namespace tessera::detail
