# The module wavetune._core. In a build folder, python/ holds the whole package, ready to import.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "nanobind is not installed. Run `${Python_EXECUTABLE} -m pip install nanobind`.")
endif()

file(GLOB binding_sources CONFIGURE_DEPENDS src/python/*.cpp)
nanobind_add_module(wavetune_python NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
target_link_libraries(wavetune_python PRIVATE wavetune_ops wavetune_moe_file)
set_target_properties(wavetune_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY python/wavetune)
target_compile_definitions(wavetune_python PRIVATE WAVETUNE_VERSION="${PROJECT_VERSION}")
# Keeps the layers' symbols apart from those of a libwavetune or fmt in the same process.
target_link_options(wavetune_python PRIVATE LINKER:--exclude-libs,ALL)

if(SKBUILD)
  install(TARGETS wavetune_python DESTINATION wavetune)
  install(TARGETS wavetune_cli DESTINATION "${SKBUILD_SCRIPTS_DIR}")
else()
  file(GLOB entries CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" python/wavetune/*)
  file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/python/wavetune")
  foreach(entry IN LISTS entries)
    file(CREATE_LINK "${PROJECT_SOURCE_DIR}/${entry}" "${PROJECT_BINARY_DIR}/${entry}" SYMBOLIC)
  endforeach()
endif()
