// Recordings in CSV files: see docs/formats.md.
#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "store/recording.hpp"

namespace wavetune::detail {

constexpr std::size_t kMostConfigs = 20'000;

/// Adds a file's rows. `name` is for messages. Throws InputError.
void parse_recording(std::string bytes, const std::string& name, RecordingBuilder& builder);

/// The rows of all the files together. Throws InputError, also if there are none.
Recording read_recordings(std::span<const std::filesystem::path> paths, const Family& family);

/// The same for each combination of values in the `given` columns. With none, there is one part.
std::vector<GivenPart> read_given_parts(std::span<const std::filesystem::path> paths,
                                        const Family& family, std::span<const std::string> given);

/// What a parameter is called once it is read from a recording: block_m for BLOCK_SIZE_M.
std::string parameter_name(const Family& family, const std::string& name);

/// A recording's CSV is its header followed by each trial's rows.
std::string recording_header(const Family& family, const Config& any_config);
std::string recording_row(const Family& family, const Shape& shape, const Config& config,
                          const Config& any_config, const Resources& resources, double latency_us);
std::string to_csv(const Recording& recording);

}  // namespace wavetune::detail
