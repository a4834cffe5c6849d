// One op of the text, and the choice of its converter.

#include <tessera/core/codec.hpp>
#include <tessera/reshard/schedule.hpp>

#include "import/importer.hpp"
#include "sweep/check.hpp"

namespace tessera::detail {
namespace {

/// An op that the printer wrote as its encoding.
Values convert_encoded(const Use& use, const std::string& encoding) {
  std::optional<Op> op;
  Op::for_each_kind([&]<class T>(const T* /*kind*/) {
    if constexpr (is_one_of<T, View, Gather, Scatter, Dot, Scan, Sort, CustomCall, Manual, Communicate, Sweep,
                            OwnGradient, Recompute, Fft, RaggedDot>) {
      if (std::string_view(use.op->getName().stripDialect()) == T::name) op = decoded<T>(encoding);
    }
  });
  if (!op) use.refuse("it is not an op of this version of Tessera");
  if (const auto* sweep = op->as<Sweep>()) check_sweep(*sweep, types_of(use.operands));
  const Draft::Scope scope = Node{.op = *op}.has_control_flow() ? Draft::Scope::open : Draft::Scope::closed;
  std::vector<Region> regions;
  for (unsigned n = 0; n < use.op->getNumRegions(); ++n)
    regions.push_back(use.builder.draft().region(use.region_parameters(n), use.region(n), scope));
  return use.builder.draft().add(*op, use.operands, std::move(regions));
}

std::optional<Values> convert_if_known(std::string_view name, const Use& use) {
  for (const Converters* converters : {&array_converters(), &product_converters(), &program_converters(),
                                       &collective_converters(), &extra_converters(), &dynamic_converters()}) {
    if (const auto found = converters->find(name); found != converters->end()) return found->second(use);
  }
  if (const auto fn = find_fn(name); fn && !is_comparison(*fn)) return Values{convert_accurately(*fn, use)};
  return std::nullopt;
}

}  // namespace

Values convert_op(const Use& use) {
  const std::optional<std::string> encoding = use.attributes.string("tessera.encoded");
  return encoding ? convert_encoded(use, *encoding) : convert_as(use.op->getName().getStringRef(), use);
}

Values convert_as(std::string_view name, const Use& use) {
  if (std::optional<Values> results = convert_if_known(name, use)) return *std::move(results);
  constexpr std::string_view broadcasting = "chlo.broadcast_";
  if (name.starts_with(broadcasting)) return convert_broadcasting(name.substr(broadcasting.size()), use);
  // MHLO has the ops of both.
  if (name.starts_with("mhlo.")) {
    for (const std::string_view dialect : {"stablehlo", "chlo"}) {
      if (auto results = convert_if_known(formatted("{}{}", dialect, name.substr(name.find('.'))), use))
        return *std::move(results);
    }
  }
  use.refuse("it is not an op that Tessera knows; see docs/ops.md for those that are");
}

const Value& Use::operator[](std::size_t n) const {
  require(n < operands.size(), "{} has too few operands", op->getName().getStringRef().str());
  return operands[n];
}

Values Use::range(std::size_t begin, std::size_t end) const {
  Values some;
  for (std::size_t n = begin; n < end; ++n) some.push_back((*this)[n]);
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
  return flat_types(op->getRegion(n).getArgumentTypes());
}

std::optional<Dims> Use::constant(unsigned n) const {
  mlir::Operation* source = n < op->getNumOperands() ? op->getOperand(n).getDefiningOp() : nullptr;
  if (source == nullptr || source->getName().stripDialect() != "constant") return std::nullopt;
  const Attributes list("list", Attributes(source).raw("value"));
  return list.after({"list"}) ? std::optional(list.integers({"list"})) : std::nullopt;
}

void Use::refuse(std::string_view advice) const {
  const std::string target = call_target(op);
  throw Unsupported("{}{} is not supported: {}", op->getName().getStringRef().str(),
                    target.empty() ? "" : " @" + target, advice);
}

}  // namespace tessera::detail
