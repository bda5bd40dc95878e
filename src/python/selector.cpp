#include <fmt/ranges.h>

#include <array>

#include "base/fail.hpp"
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
    const nb::object frozen = nb::module_::import_("wavetune._selector").attr("FrozenConfig");
    nb::list configs;
    for (const Config& config : selector_.configs()) {
      configs.append(frozen(to_python(config)));
    }
    configs_ = nb::tuple(configs);
  }

  [[nodiscard]] const Selector& selector() const { return selector_; }
  [[nodiscard]] const detail::Table& table() const { return table_of(selector_); }
  [[nodiscard]] const nb::tuple& configs() const { return configs_; }

  [[nodiscard]] Pick pick(const nb::tuple& values, const nb::dict& named) const {
    return named.empty() ? pick(values) : pick(whole(values, named));
  }

  [[nodiscard]] Pick pick(const nb::tuple& values) const {
    if (starts_with_list(values)) return selector_.select(flattened(whole(values, nb::dict())));
    const std::vector<Dimension>& dimensions = table().family.dimensions;
    if (values.size() != dimensions.size()) return pick(whole(values, nb::dict()));
    std::array<std::int64_t, detail::kMostDimensions> point{};
    for (std::size_t i = 0; i < dimensions.size(); ++i) {
      point[i] = integer_from(values[i], dimensions[i].name);
    }
    return PreparedTable::of(selector_).pick_point({point.data(), dimensions.size()});
  }

 private:
  [[nodiscard]] const detail::FamilyDescriptor& descriptor() const {
    return detail::descriptor_of(table().family);
  }

  [[nodiscard]] bool starts_with_list(const nb::tuple& values) const {
    return !values.empty() && PySequence_Check(values[0].ptr()) != 0 &&
           !descriptor().list_column.empty();
  }

  [[nodiscard]] Shape flattened(const nb::tuple& values) const {
    const std::vector<std::string> names = detail::shape_columns(table().family);
    Shape shape;
    for (const nb::handle value : nb::handle(values[0]))
      shape.push_back(integer_from(value, "each of " + names[0]));
    for (std::size_t i = 1; i < names.size(); ++i)
      shape.push_back(integer_from(values[i], names[i]));
    return shape;
  }

  /// A value for each dimension in order, or for each column if a list is given.
  [[nodiscard]] nb::tuple whole(const nb::tuple& values, const nb::dict& named) const {
    const std::vector<Dimension>& dimensions = table().family.dimensions;
    const std::string& list = descriptor().list_column;
    const std::size_t skipped =
        starts_with_list(values) || (!list.empty() && named.contains(list)) ? 1 : 0;
    if (values.size() + skipped > dimensions.size())
      refuse(fmt::format("not {} values", values.size()));
    nb::list all(values);
    std::size_t used = 0;
    for (std::size_t i = values.size() + skipped; i < dimensions.size(); ++i) {
      const std::string& name = skipped == 1 && i == 1 ? list : dimensions[i].name;
      if (named.contains(name)) {
        all.append(named[name.c_str()]);
        ++used;
      } else if (const auto fallback = descriptor().rule(i).fallback) {
        all.append(*fallback);
      } else {
        refuse(named.empty() ? fmt::format("not {} values", values.size())
                             : fmt::format("but {} is missing", name));
      }
    }
    if (used != named.size()) refuse("each once, and nothing else");
    nb::tuple result(all);
    if (skipped == 1 && !starts_with_list(result))
      refuse(fmt::format("and {} must be a list", list));
    return result;
  }

  [[noreturn]] void refuse(const std::string& problem) const {
    std::vector<std::string> names;
    for (const Dimension& dimension : table().family.dimensions) names.push_back(dimension.name);
    const std::string by_list =
        fmt::format(" or ({})", fmt::join(detail::shape_columns(table().family), ", "));
    detail::reject("this table's shapes are ({}){}, {}", fmt::join(names, ", "),
                   descriptor().list_column.empty() ? "" : by_list, problem);
  }

  Selector selector_;
  nb::tuple configs_;
};

Score evaluate(const Selector& selector, const std::vector<std::filesystem::path>& paths) {
  const nb::gil_scoped_release release;
  const auto parts =
      detail::read_given_parts(paths, selector.family(), given_columns(table_of(selector)));
  return summarise(score_parts(selector, parts, paths.front().string()));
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
      .def("_given",
           [](Self self, nb::handle values) {
             return to_json(with_given(self.table(), config_from(values)));
           })
      .def("_index", [](Self self, const nb::tuple& values) { return self.pick(values).config; })
      .def("_pick",
           [](Self self, const nb::tuple& values, const nb::dict& named) {
             const Pick pick = self.pick(values, named);
             return nb::make_tuple(pick.config, pick.predicted_us, pick.in_range);
           })
      .def("_ranking",
           [](Self self, const Shape& shape) {
             nb::dict times_us;
             for (const auto& choice : PreparedTable::of(self.selector()).candidates(shape)) {
               times_us[nb::int_(choice.config)] = choice.predicted_us;
             }
             return times_us;
           })
      .def_prop_ro("family", [](Self self) { return to_python(self.table().family); })
      .def_prop_ro("device", [](Self self) { return to_python(self.table().device); })
      .def_prop_ro("held_out_score", [](Self self) {
        const std::optional<Score> score = self.selector().held_out_score();
        return score ? to_python(*score) : nb::object(nb::none());
      });

  module.def("read_table", [](const std::filesystem::path& path) {
    return to_json(table_of(Selector::load(path)));
  });
  module.def("evaluate", [](Self self, const std::vector<std::filesystem::path>& paths) {
    return to_python(evaluate(self.selector(), paths));
  });
}

}  // namespace wavetune::python
