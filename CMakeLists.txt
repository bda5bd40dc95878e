cmake_minimum_required(VERSION 3.25)
project(wavetune VERSION 0.1.0 LANGUAGES C CXX)

option(WAVETUNE_TESTS "Build the tests, examples and benchmarks" OFF)
option(WAVETUNE_PYTHON "Build the Python module" OFF)
option(WAVETUNE_FUZZ "Build the fuzzer; see scripts/fuzz.sh" OFF)
option(WAVETUNE_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(GNUInstallDirs)
include(cmake/Dependencies.cmake)
include(cmake/Embed.cmake)
include(cmake/Layers.cmake)

# For all of the project's own code. Picks must not depend on whether a host fuses multiply-adds.
add_library(wavetune_settings INTERFACE)
target_include_directories(wavetune_settings INTERFACE include src)
target_compile_options(wavetune_settings INTERFACE
  -Wall -Wextra -Wshadow -Wno-psabi -Wno-missing-field-initializers $<$<BOOL:${WAVETUNE_WERROR}>:-Werror>
  # GCC 12 raises these on sound uses of std::string and std::optional.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-maybe-uninitialized>
  -ffp-contract=off -fno-math-errno -fno-semantic-interposition)
target_link_libraries(wavetune_settings INTERFACE fmt::fmt Threads::Threads)

wavetune_layer(base)
wavetune_layer(family USES base)
wavetune_layer(select USES family)
wavetune_layer(store USES select LINKS ZLIB::ZLIB nlohmann_json::nlohmann_json)
wavetune_layer(fit USES store LINKS Eigen3::Eigen)
wavetune_layer(tune USES fit)
wavetune_layer(measure USES tune)
wavetune_layer(cuda USES measure LINKS ${CMAKE_DL_LIBS})
wavetune_layer(ops USES cuda)
wavetune_layer(moe_file USES measure)
wavetune_layer(report USES fit)
wavetune_layer(export USES select)
wavetune_layer(hf_config USES store)
wavetune_layer(capi USES store)

# Nothing refers to a family or an op that registers itself, so a linker would leave it out.
foreach(layer family ops)
  target_link_libraries(wavetune_${layer} INTERFACE $<TARGET_OBJECTS:wavetune_${layer}>)
endforeach()

wavetune_embed(wavetune_cuda kernel_files "${PROJECT_SOURCE_DIR}/kernels" *)
wavetune_embed(wavetune_export core_files "${PROJECT_SOURCE_DIR}/src" family/core/* select/core/*)
wavetune_embed(wavetune_hf_config hf_programs "${PROJECT_SOURCE_DIR}/src/hf_config/python" *.py)
wavetune_embed(wavetune_ops shipped_tables "${PROJECT_SOURCE_DIR}/tables" *)
target_include_directories(wavetune_ops PUBLIC kernels)

# Always optimised and inlined: an out-of-line copy of shared code built with wider instructions
# could end up serving a CPU that lacks them.
set_source_files_properties(src/select/deciders.cpp PROPERTIES COMPILE_OPTIONS "-O3")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(src/select/deciders_avx2.cpp PROPERTIES COMPILE_OPTIONS "-O3;-mavx2")
  set_source_files_properties(src/select/deciders_avx512.cpp PROPERTIES COMPILE_OPTIONS "-O3;-mavx512f")
endif()

# What users link: one shared library, with no dependency that their build must find.
add_library(wavetune SHARED)
add_library(wavetune::wavetune ALIAS wavetune)
foreach(layer base family select store fit tune measure cuda ops capi)
  target_sources(wavetune PRIVATE $<TARGET_OBJECTS:wavetune_${layer}>)
endforeach()
target_link_libraries(wavetune PRIVATE fmt::fmt ZLIB::ZLIB Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(wavetune PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(wavetune PUBLIC cxx_std_20)
set_target_properties(wavetune PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)

add_library(wavetune_terminal STATIC src/cli/terminal.cpp src/cli/progress_bar.cpp)
target_link_libraries(wavetune_terminal PUBLIC wavetune_store)

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
list(FILTER cli_sources EXCLUDE REGEX "/(terminal|progress_bar).cpp$")
add_library(wavetune_commands OBJECT ${cli_sources})
target_link_libraries(wavetune_commands PUBLIC wavetune_terminal wavetune_ops wavetune_report wavetune_export wavetune_hf_config CLI11::CLI11)
target_compile_definitions(wavetune_commands PRIVATE WAVETUNE_VERSION="${PROJECT_VERSION}")
# The commands have no hot loop, and CLI11 is slow to optimise.
target_compile_options(wavetune_commands PRIVATE -O1)
add_executable(wavetune_cli)
target_link_libraries(wavetune_cli PRIVATE wavetune_commands)
set_target_properties(wavetune_cli PROPERTIES OUTPUT_NAME wavetune)

if(WAVETUNE_PYTHON)
  include(cmake/Python.cmake)
endif()
if(NOT SKBUILD)
  include(cmake/Install.cmake)
endif()

if(WAVETUNE_FUZZ)
  add_executable(fuzz tests/fuzz/fuzz.cpp)
  target_link_libraries(fuzz PRIVATE wavetune_tune wavetune_hf_config)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()

if(WAVETUNE_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(benchmarks)
  add_subdirectory(tests)
endif()
