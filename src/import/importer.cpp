#include "import/importer.hpp"

#include <tessera/compiler/compiler.hpp>
#include <tessera/core/codec.hpp>
#include <tessera/reshard/schedule.hpp>

namespace tessera {
namespace detail {
namespace {

Types all_types(mlir::TypeRange types) {
  Types flat;
  for (const mlir::Type type : types) flat = joined(std::move(flat), flat_types(type));
  return flat;
}

mlir::DictionaryAttr element(mlir::ArrayAttr list, std::size_t n) {
  return list && n < list.size() ? mlir::dyn_cast<mlir::DictionaryAttr>(list[n]) : nullptr;
}

/// An op that the printer wrote as its encoding.
Values convert_encoded(const Use& use, const std::string& encoding) {
  std::optional<Op> op;
  Op::for_each_kind([&]<class T>(const T* /*kind*/) {
    if constexpr (is_one_of<T, View, Gather, Scatter, Dot, Scan, Sort, CustomCall, Manual, Communicate>) {
      if (std::string_view(use.op->getName().stripDialect()) == T::name) op = decoded<T>(encoding);
    }
  });
  if (!op) use.refuse("it is not an op of this version of Tessera");
  std::vector<Region> regions;
  for (unsigned n = 0; n < use.op->getNumRegions(); ++n)
    regions.push_back(
        use.builder.draft().region(use.region_parameters(n), use.region(n),
                                   op->as<Manual>() != nullptr ? Draft::Scope::open : Draft::Scope::closed));
  return use.builder.draft().add(*op, use.operands, std::move(regions));
}

Values convert_any(const Use& use) {
  const std::string_view name = use.op->getName().getStringRef();
  if (const auto encoding = use.attributes.string("tessera.encoded")) return convert_encoded(use, *encoding);
  for (const Converters* converters : {&array_converters(), &program_converters()}) {
    if (const auto found = converters->find(name); found != converters->end()) return found->second(use);
  }
  if (const auto fn = find_fn(name); fn && !is_comparison(*fn))
    return use.builder.draft().add(Elementwise{*fn}, use.operands);
  use.refuse("it is not an op that Tessera knows; see docs/ops.md for those that are");
}

}  // namespace

const Value& Use::operator[](std::size_t n) const {
  require(n < operands.size(), "{} has too few operands", op->getName().getStringRef().str());
  return operands[n];
}

Values Use::range(std::size_t first, std::size_t end) const {
  Values some;
  for (std::size_t n = first; n < end; ++n) some.push_back((*this)[n]);
  return some;
}

const TensorType& Use::result(std::size_t n) const {
  require(n < results.size(), "{} has too few results", op->getName().getStringRef().str());
  return results[n];
}

Body Use::region(unsigned n) const {
  require(n < op->getNumRegions(), "{} has too few regions", op->getName().getStringRef().str());
  return [this, n](const Values& arguments) { return importer.inline_region(op->getRegion(n), arguments); };
}

Types Use::region_parameters(unsigned n) const {
  require(n < op->getNumRegions() && op->getRegion(n).hasOneBlock(), "{} needs a region of one block",
          op->getName().getStringRef().str());
  return all_types(op->getRegion(n).getArgumentTypes());
}

void Use::refuse(std::string_view advice) const {
  throw Unsupported("{} is not supported: {}", op->getName().getStringRef().str(), advice);
}

Importer::Importer(ParsedText& text) : text_(text), location_(text.start()) {}

mlir::func::FuncOp Importer::function(const std::string& name) const {
  const auto found = functions_.find(name);
  require(found != functions_.end(), "there is no function @{}{}", name,
          name == "main" ? ", which is the entry; is the text empty?" : "");
  return found->second;
}

int64_t Importer::inlined_size(const std::string& name, int64_t depth) {
  constexpr int64_t in_progress = -1;
  if (const auto [known, added] = sizes_.emplace(name, in_progress); !added) {
    require(known->second != in_progress, "@{} is recursive; write a loop instead", name);
    return known->second;
  }
  if (depth > limits::nesting) throw Unsupported("calls are nested deeper than the limit of {}", limits::nesting);
  int64_t size = 0;
  std::vector<mlir::Operation*> calls;
  function(name)->walk([&](mlir::Operation* op) {
    ++size;
    if (mlir::isa<mlir::func::CallOp>(op) || op->getName().stripDialect() == "composite") calls.push_back(op);
  });
  for (mlir::Operation* call : calls) {
    const Attributes attributes(call);
    location_ = text_.locate(call);
    size +=
        inlined_size(attributes.string("callee").value_or(attributes.string("decomposition").value_or("")), depth + 1);
    if (size > limits::ops)
      throw Unsupported("with its calls inlined, @{} has more than the limit of {} ops", name, limits::ops);
  }
  return sizes_[name] = size;
}

void Importer::bind(mlir::ValueRange names, const Values& values) {
  const Types declared = all_types(names.getTypes());
  if (declared != types_of(values))
    throw ProgramError("the types are {}, but the text says {}", list(types_of(values)), list(declared));
  auto next = values.begin();
  for (const mlir::Value name : names) {
    const auto first = std::exchange(
        next, next + (mlir::isa<mlir::TensorType>(name.getType()) ? 1 : std::ssize(flat_types(name.getType()))));
    values_[name] = {first, next};
  }
}

Values Importer::lookup(mlir::ValueRange names) const {
  Values values;
  for (const mlir::Value name : names) {
    const auto found = values_.find(name);
    require(found != values_.end(), "an operand is used before it is defined");
    values.insert(values.end(), found->second.begin(), found->second.end());
  }
  return values;
}

Values Importer::annotated(Values values, const Attributes& attributes) const {
  const auto shardings = annotations_.shardings(attributes, types_of(values));
  for (std::size_t n = 0; n < values.size(); ++n) {
    if (const std::optional<ShardingConstraint>& sharding = shardings[n]) values[n] = constrain(values[n], *sharding);
    if (const auto kind = attributes.string("mhlo.memory_kind")) values[n] = place(values[n], parse_memory_kind(*kind));
  }
  if (attributes.string("mhlo.layout_mode").value_or("default").starts_with('{'))
    throw Unsupported("a fixed mhlo.layout_mode is supported only on the arguments and results of @main");
  return values;
}

void Importer::convert(mlir::Operation* op) {
  const Location outer = std::exchange(location_, text_.locate(op));
  builder_.locate(location_);
  const Use use{*this, builder_, op, Attributes(op), lookup(op->getOperands()), all_types(op->getResultTypes())};
  const Values results = convert_any(use);
  // The older form of a constraint has dealt with its own attribute.
  const bool is_constraint = op->getName().stripDialect() == "custom_call" && use.attributes.raw("mhlo.sharding") &&
                             !results.empty() && is_sharding_call(use);
  bind(op->getResults(), is_constraint ? results : annotated(results, use.attributes));
  builder_.locate(location_ = outer);
}

Values Importer::inline_region(mlir::Region& region, const Values& arguments) {
  require(region.hasOneBlock() && !region.front().empty() && region.front().back().getName().stripDialect() == "return",
          "a region must be one block that ends in a return");
  bind(region.getArguments(), arguments);
  for (mlir::Operation& op : llvm::drop_end(region.front())) convert(&op);
  return lookup(region.front().back().getOperands());
}

Values Importer::inline_call(const std::string& callee, const Values& arguments) {
  mlir::func::FuncOp target = function(callee);
  const auto annotate = [&](const Values& values, mlir::ArrayAttr attributes) {
    Values results;
    for (std::size_t n = 0; n < values.size(); ++n)
      results.push_back(element(attributes, n) ? annotated({values[n]}, Attributes(element(attributes, n)))[0]
                                               : values[n]);
    return results;
  };
  return annotate(inline_region(target.getBody(), annotate(arguments, target.getArgAttrsAttr())),
                  target.getResAttrsAttr());
}

std::vector<Port> Importer::ports(mlir::TypeRange types, mlir::ArrayAttr attributes, std::string_view stem) const {
  std::vector<Port> found;
  for (std::size_t n = 0; n < types.size(); ++n) {
    const Attributes given(element(attributes, n));
    Types flat = flat_types(types[n]);
    if (const auto whole = given.string("tessera.whole")) flat = {TensorType::parse(*whole)};
    const std::vector<Placement> placements = annotations_.placements(given, flat);
    for (std::size_t k = 0; k < flat.size(); ++k)
      found.push_back(checked_port(
          {given.string("tessera.name").value_or(fmt::format("{}{}", stem, found.size())), flat[k], placements[k]}));
  }
  return found;
}

/// Each array gets a first dimension for the replicas, and `@main` becomes a manual region over it.
Values Importer::run_replicas(std::vector<Port>& parameters, std::vector<Port>& results) {
  const Mesh& mesh = annotations_.devices();
  const Sharding by_replica = mesh.shard("replica");
  for (std::vector<Port>* side : {&parameters, &results}) {
    for (Port& port : *side) {
      if (port.placement.layout ||
          (port.placement.sharding && !port.placement.sharding->sharding().used_axes().empty()))
        throw Unsupported("a module with replicas cannot have shardings or layouts; use one mesh with a data axis");
      port.type = port.type.with_shape(joined({replicas_}, port.type.shape()));
      port.placement.sharding = by_replica;
    }
  }
  const Values arguments =
      mapped(parameters, [&](const Port& port) { return builder_.parameter(port.name, port.type, port.placement); });
  return manual(builder_, mesh, arguments, {{parameters.size(), by_replica}, {results.size(), by_replica}},
                [&](const Values& tiles) {
                  const Values squeezed = mapped(tiles, [](const Value& tile) {
                    return reshape(tile, pick(tile.shape(), sequence(tile.rank() - 1, 1)));
                  });
                  return mapped(inline_region(function("main").getBody(), squeezed),
                                [](const Value& result) { return expand_dims(result, 0); });
                });
}

Computation Importer::run() {
  try {
    mlir::Block* body = &text_.top();
    if (llvm::hasSingleElement(*body) && mlir::isa<mlir::ModuleOp>(body->front())) module_ = &body->front();
    if (module_ != nullptr && module_->getNumRegions() == 1 && module_->getRegion(0).hasOneBlock())
      body = &module_->getRegion(0).front();
    const Attributes module = module_ != nullptr ? Attributes(module_) : Attributes(mlir::DictionaryAttr{});
    builder_ = Builder(module.string("sym_name").value_or("main"));
    replicas_ = module.integer({"mhlo.num_replicas"}, 1);
    const int64_t partitions = module.integer({"mhlo.num_partitions"}, 1);
    if (replicas_ != 1 && partitions != 1)
      throw Unsupported(
          "a module with both replicas and partitions is not supported; use one mesh, or the option replicas");
    annotations_ = Annotations(replicas_ != 1    ? Mesh{{"replica", replicas_}}
                               : partitions != 1 ? Mesh{{"devices", partitions}}
                                                 : Mesh{});
    for (mlir::Operation& op : *body) {
      location_ = text_.locate(&op);
      auto declared = mlir::dyn_cast<mlir::func::FuncOp>(op);
      if (declared && declared.getSymNameAttr() && declared.getFunctionTypeAttr() && op.getNumRegions() == 1)
        functions_.emplace(declared.getSymName(), declared);
      else if (op.getName().getStringRef() == "sdy.mesh") annotations_.declare_mesh(Attributes(&op));
      else throw ProgramError("expected a func.func or an sdy.mesh, not {}", op.getName().getStringRef().str());
    }
    inlined_size("main", 0);

    mlir::func::FuncOp main = function("main");
    builder_.locate(location_ = text_.locate(main));
    std::vector<Port> parameters = ports(main.getArgumentTypes(), main.getArgAttrsAttr(), "parameter");
    std::vector<Port> results = ports(main.getResultTypes(), main.getResAttrsAttr(), "result");
    Program program{.name = builder_.draft().program.name, .per_device = module.mentions("tessera.per_device")};
    const Values returned =
        has_replicas()
            ? run_replicas(parameters, results)
            : inline_region(main.getBody(), mapped(all_types(main.getArgumentTypes()), [&](const TensorType& type) {
                              return builder_.draft().parameter(type);
                            }));
    const Types declared = program.per_device ? all_types(main.getResultTypes()) : mapped(results, &Port::type);
    require(types_of(returned) == declared, "@main returns {}, but its type says {}", list(types_of(returned)),
            list(declared));
    program.graph = builder_.draft().graph(returned, Draft::Keep::no);
    program.parameters = mapped(parameters, checked_port);
    program.results = mapped(results, checked_port);
    std::vector<Mesh> meshes = meshes_of(program);
    if (meshes.empty() || covering_mesh(meshes).size() < annotations_.devices().size())
      meshes.push_back(annotations_.devices());
    program.mesh = covering_mesh(meshes);
    return Computation(std::move(program));
  } catch (const Error&) {
    at(location_, [] { throw; });
    throw;
  }
}

}  // namespace detail

Computation import_stablehlo(std::string_view text, const std::string& file) {
  detail::ParsedText parsed(text, file);
  return detail::Importer(parsed).run();
}

}  // namespace tessera
