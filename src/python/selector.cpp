#include <array>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "fit/scoring.hpp"
#include "python/convert.hpp"
#include "select/prepared_table.hpp"
#include "store/recording_file.hpp"
#include "store/table_file.hpp"

namespace wavetune::python {
namespace {

using detail::PreparedTable;
using detail::table_of;

/// A Selector, with the objects that `select` returns made ahead.
class BoundSelector {
 public:
  explicit BoundSelector(const std::string& json) : selector_(Selector::from_json(json)) {
    nb::list configs;
    for (const Config& config : selector_.configs()) {
      configs.append(nb::steal(PyDictProxy_New(to_python(config).ptr())));
    }
    configs_ = nb::tuple(configs);
  }

  [[nodiscard]] const Selector& selector() const { return selector_; }
  [[nodiscard]] const detail::Table& table() const { return table_of(selector_); }
  [[nodiscard]] const nb::tuple& configs() const { return configs_; }

  [[nodiscard]] Pick pick(const nb::tuple& values, const nb::dict& named) const {
    return named.empty() ? pick(values) : pick(in_order(values, named));
  }

  [[nodiscard]] Pick pick(const nb::tuple& values) const {
    if (has_group_rows(values)) return selector_.select(flattened(values));
    const std::vector<Dimension>& dimensions = table().family.dimensions;
    if (values.size() != dimensions.size()) refuse(fmt::format("not {} values", values.size()));
    std::array<std::int64_t, detail::kMostDimensions> shape{};
    for (std::size_t i = 0; i < dimensions.size(); ++i) {
      shape[i] = integer_from(values[i], dimensions[i].name);
    }
    if (grouped())
      return selector_.select(GroupedGemmTotal{shape[1], shape[0], shape[2], shape[3]});
    return selector_.select(std::span(shape.data(), dimensions.size()));
  }

 private:
  [[nodiscard]] bool grouped() const { return table().family.kind == Family::Kind::grouped_gemm; }

  [[nodiscard]] bool has_group_rows(const nb::tuple& values) const {
    return grouped() && values.size() == 3 && PySequence_Check(values[0].ptr()) != 0;
  }

  static Shape flattened(const nb::tuple& values) {
    Shape shape;
    for (const nb::handle rows : nb::handle(values[0])) {
      shape.push_back(integer_from(rows, "each of group_rows"));
    }
    shape.insert(shape.end(), {integer_from(values[1], "n"), integer_from(values[2], "k")});
    return shape;
  }

  [[nodiscard]] std::vector<std::string> dimension_names() const {
    std::vector<std::string> names;
    for (const Dimension& dimension : table().family.dimensions) names.push_back(dimension.name);
    return names;
  }

  [[nodiscard]] nb::tuple in_order(const nb::tuple& values, const nb::dict& named) const {
    const bool by_expert = grouped() && values.size() + named.size() == 3;
    const std::vector<std::string> names =
        by_expert ? detail::shape_columns(table().family) : dimension_names();
    nb::list all(values);
    for (std::size_t i = values.size(); i < names.size(); ++i) {
      if (!named.contains(names[i])) refuse(fmt::format("but {} is missing", names[i]));
      all.append(named[names[i].c_str()]);
    }
    if (all.size() != values.size() + named.size()) refuse("each once, and nothing else");
    return nb::tuple(all);
  }

  [[noreturn]] void refuse(const std::string& problem) const {
    detail::reject("this table's shapes are ({}){}, {}", detail::join(dimension_names(), ", "),
                   grouped() ? " or (group_rows, n, k)" : "", problem);
  }

  Selector selector_;
  nb::tuple configs_;
};

Score evaluate(const Selector& selector, const std::vector<std::filesystem::path>& paths) {
  const nb::gil_scoped_release release;
  const detail::Recording recording = detail::read_recordings(paths, selector.family());
  const Score score = summarise(judge(selector_picker(selector, recording), recording));
  if (score.shapes == 0) {
    detail::reject("{} has no timing of the table's pick on any shape", paths.front().string());
  }
  return score;
}

}  // namespace

void bind_selector(nb::module_& module) {
  using Self = const BoundSelector&;
  nb::class_<BoundSelector>(module, "Selector")
      .def(nb::init<const std::string&>())
      .def_prop_ro("configs", &BoundSelector::configs)
      .def("select",
           [](Self self, const nb::args& values, const nb::kwargs& named) -> nb::object {
             return self.configs()[self.pick(values, named).config];
           })
      .def("save", [](Self self, const std::filesystem::path& path) { self.selector().save(path); })
      .def("to_json", [](Self self) { return to_json(self.table()); })
      .def("_index", [](Self self, const nb::tuple& values) { return self.pick(values).config; })
      .def("_pick",
           [](Self self, const nb::tuple& values, const nb::dict& named) {
             const Pick pick = self.pick(values, named);
             return nb::make_tuple(pick.config, pick.predicted_us, pick.in_range);
           })
      .def("_ranking",
           [](Self self, const Shape& shape) {
             std::vector<int> configs;
             for (const auto& choice : PreparedTable::of(self.selector()).candidates(shape)) {
               configs.push_back(choice.config);
             }
             return configs;
           })
      .def("_family", [](Self self) { return to_python(self.table().family); })
      .def("_device", [](Self self) { return to_python(self.table().device); })
      .def("_held_out_score", [](Self self) -> nb::object {
        const std::optional<Score> score = self.selector().held_out_score();
        return score ? nb::object(to_python(*score)) : nb::none();
      });

  module.def("read_table", [](const std::filesystem::path& path) {
    return to_json(table_of(Selector::load(path)));
  });
  module.def("evaluate", [](Self self, const std::vector<std::filesystem::path>& paths) {
    return to_python(evaluate(self.selector(), paths));
  });
}

}  // namespace wavetune::python
