// The calls of a model that transformers has built, as python/meta_model.py lists them.
//
// Its answer is {"unknown": REASON}, or an object with:
//   transformers  the version
//   calls         one for each layer that makes it. Attention has the sizes of an Operation. A
//                 product has "n" and "k" in parts, and that of experts "experts" and "top_k". A
//                 part is [units, the size of one, "whole" | "split" | "split_or_copy"]. It also
//                 has the "path" of its first weight, and the number of its "layer".
//   lm_head       [words, width]
//   unlisted      the names of what is not understood
//   unsplit       the names of products whose sharing between GPUs is not known
#pragma once

#include <string_view>

#include "hf_config/model_shapes.hpp"

namespace wavetune::detail {

/// The text of meta_model.py.
std::string_view meta_model_program();

/// From an answer that is not "unknown". Throws InputError if the GPUs cannot share the model.
ModelShapes built_model_shapes(const nlohmann::json& built, Fields fields, Parallelism parallelism);

}  // namespace wavetune::detail
