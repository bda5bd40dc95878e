// The families of matrix products: one product, and one for each expert.

#include <algorithm>

#include "family/descriptor.hpp"

namespace wavetune::detail {

FamilyDescriptor gemm_descriptor() {
  using core::Tile;
  return {.name = "gemm",
          .dimensions = {{{"m", 1, 8192}},
                         {{"n", 512, 32768, 64}, Role::width, 1},
                         {{"k", 512, 16384, 64}, Role::width, 1}},
          .mapping = Mapping::gemm,
          .tile = {{"block_m", &Tile::m, true},
                   {"block_n", &Tile::n, true},
                   {"block_k", &Tile::k, true},
                   {"split_k", &Tile::split_k},
                   {.name = "cluster_m", .member = &Tile::cluster_m, .macro = false},
                   {.name = "cluster_n", .member = &Tile::cluster_n, .macro = false}},
          .shape_of_grid = [](const Family&, const Tile& tile, std::int64_t rows,
                              std::int64_t columns, std::int64_t depth) {
            return std::optional(Shape{rows * tile.m, columns * tile.n, depth * tile.k});
          }};
}

FamilyDescriptor grouped_gemm_descriptor() {
  // The shape of a GEMM is also that of one expert.
  FamilyDescriptor grouped = gemm_descriptor();
  grouped.name = "grouped_gemm";
  grouped.dimensions = {{{"experts", 4, 256, 4}, Role::count, 1},
                        {{"rows", 2, 65536}},
                        {{"n", 256, 16384, 64}, Role::width, 1},
                        {{"k", 256, 8192, 64}, Role::width, 1}};
  grouped.list_column = "group_rows";
  grouped.mapping = Mapping::grouped;
  grouped.mend = [](Point& point) {
    point[0] = std::clamp<std::int64_t>(point[0], 1, core::kMostExperts);
    point[1] = std::min(point[1], core::kMostRows);
  };
  grouped.plotted = {1, 2};
  return grouped;
}

}  // namespace wavetune::detail
