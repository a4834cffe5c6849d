#include "gpu/block_product.hpp"
#include "gpu/passes.hpp"

namespace tessera::detail {
namespace {

constexpr int64_t largest_part = 8;

class ProductMapper {
public:
  ProductMapper(Kernel& kernel, const ProcessorTraits& traits) : kernel_(kernel), traits_(traits) {}

  void run() {
    kernel_.body = map_products(std::move(kernel_.body), 0);
    for_each_stage(kernel_.body, [&](const Stage& stage) { hold_companions(stage); });
    for_each_stage(kernel_.body, [&](Stage& stage) {
      const std::vector<MemoryAccess> all = accesses(stage);
      const auto held = std::ranges::find_if(all, [&](const MemoryAccess& any) { return held_.contains(any.buffer); });
      if (held != all.end() && stage.mapping.order.empty()) stage = on_registers(stage, *held);
    });
  }

private:
  using Sides = std::pair<ProductSide, ProductSide>;

  Statements map_products(Statements statements, int64_t depth) {
    Statements all;
    for (Statement& statement : statements) {
      if (auto* loop = std::get_if<TileLoop>(&statement)) loop->body = map_products(std::move(loop->body), depth + 1);
      const auto* stage = std::get_if<Stage>(&statement);
      const bool is_unmapped = stage != nullptr && stage->kind == Stage::Kind::product && stage->mapping.order.empty();
      if (is_unmapped) all = joined(std::move(all), map_product(*stage, depth));
      else all.push_back(std::move(statement));
    }
    return all;
  }

  Statements map_product(const Stage& stage, int64_t depth) {
    ProductLoops loops{.summed = summed_in_order(stage)};
    const LoopSet second = stage.dependencies()[stage.next[1]];
    for (const int64_t loop : stage.loops_of(StageLoop::Kind::parallel)) {
      const bool is_column = second.has(loop) || stage.stride(stage.stores[0].address, loop) == 1;
      (is_column ? loops.columns : loops.rows).push_back(loop);
    }
    BlockProduct product(stage, std::move(loops), {kernel_, slices_, largest_part, depth}, traits_);
    if (detail::product(product.grid()) > 1) throw InternalError("a product of tiles is too large for one block");
    if (!stage.resumes) return product.whole();
    hold(stage.stores[0].buffer, {product.rows(), product.columns()});
    return {product.add_to(stage.stores[0].buffer)};
  }

  void hold(int64_t buffer, const Sides& sides) {
    kernel_.buffers[buffer].space = Space::registers;
    kernel_.buffers[buffer].elements = sides.first.part * sides.second.part;
    held_.emplace(buffer, sides);
  }

  /// A tile that a map writes together with one in registers goes there too.
  void hold_companions(const Stage& stage) {
    const auto held = std::ranges::find_if(stage.stores, [&](const Store& any) { return held_.contains(any.buffer); });
    if (held == stage.stores.end()) return;
    for (const Store& store : stage.stores) hold(store.buffer, held_.at(held->buffer));
  }

  /// A map of the rows and the columns of a tile in registers, in which each thread takes the part that it holds.
  Stage on_registers(const Stage& map, const MemoryAccess& held) const {
    if (map.kind != Stage::Kind::map) throw InternalError("sums in registers have a user that is no map of them");
    const auto& [rows, columns] = held_.at(held.buffer);
    StageRewriter rewriter(map);
    NestBuilder& builder = rewriter.builder;
    const ThreadParts parts(builder, rows, columns);
    ProductLoops loops;
    for (const int64_t loop : map.loops_of(StageLoop::Kind::parallel))
      (map.stride(*held.address, loop) < columns.extent ? loops.columns : loops.rows).push_back(loop);
    rewriter.set_digits(loops.rows, parts.first_row + parts.row);
    rewriter.set_digits(loops.columns, parts.first_column + parts.column);
    rewriter.readdress = [&](int64_t& buffer, Affine& address) {
      if (held_.contains(buffer)) address = parts.in_registers;
    };
    const bool stores_registers = held_.contains(map.stores[0].buffer);
    if (!stores_registers && columns.extent < columns.tile())
      builder.loops[ThreadParts::column_loop].limit = Affine{columns.extent} - parts.first_column;

    Stage stage = rewriter.finish();
    stage.mapping = parts.mapping;
    if (!stores_registers) stage.mapping.lanes = vector_lanes(stage, ThreadParts::column_loop, traits_);
    return stage;
  }

  Kernel& kernel_;
  const ProcessorTraits& traits_;
  SliceBuffers slices_;
  std::map<int64_t, Sides> held_;  ///< The tiles that have moved into registers.
};

}  // namespace

void map_products(Kernel& kernel, const ProcessorTraits& traits) { ProductMapper(kernel, traits).run(); }

}  // namespace tessera::detail
