# The module wavetune._core. In a build folder, python/ holds the whole package, ready to import.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "nanobind is not installed. Run `${Python_EXECUTABLE} -m pip install nanobind`.")
endif()

# The module, from these sources or objects, with the rest of the package linked into `folder`.
function(wavetune_python_module target folder)
  nanobind_add_module(${target} NB_STATIC STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${ARGN})
  target_link_libraries(${target} PRIVATE wavetune_ops wavetune_moe_file)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY "${folder}/wavetune")
  target_compile_definitions(${target} PRIVATE WAVETUNE_VERSION="${PROJECT_VERSION}")
  # Keeps the layers' symbols apart from those of a libwavetune or fmt in the same process.
  target_link_options(${target} PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/python_exports.map")
  if(NOT SKBUILD)
    file(GLOB entries CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}/python" "${PROJECT_SOURCE_DIR}/python/wavetune/*")
    file(MAKE_DIRECTORY "${folder}/wavetune")
    foreach(entry IN LISTS entries)
      file(CREATE_LINK "${PROJECT_SOURCE_DIR}/python/${entry}" "${folder}/${entry}" SYMBOLIC)
    endforeach()
  endif()
endfunction()

file(GLOB binding_sources CONFIGURE_DEPENDS src/python/*.cpp)
wavetune_python_module(wavetune_python "${PROJECT_BINARY_DIR}/python" ${binding_sources})

if(SKBUILD)
  install(TARGETS wavetune_python DESTINATION wavetune)
  install(FILES python/wavetune.pth DESTINATION .)
  install(TARGETS wavetune_cli DESTINATION "${SKBUILD_SCRIPTS_DIR}")
  file(GLOB shipped_tables tables/*.json)
  set(WAVETUNE_PREBUILT_TABLES "${shipped_tables}" CACHE STRING "The tables whose cubins the wheel carries")
  install(CODE "set(COMMAND [=[$<TARGET_FILE:wavetune_cli>]=])
                set(TABLES [=[${WAVETUNE_PREBUILT_TABLES}]=])")
  install(SCRIPT cmake/Prebuild.cmake)
else()
  # The command looks for Python beside itself. A link would lose the virtual environment.
  file(GENERATE OUTPUT python3 CONTENT "#!/bin/sh\nexec '${Python_EXECUTABLE}' \"$@\"\n"
       FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
  # Python reads no .pth file in a folder on PYTHONPATH.
  configure_file(python/wavetune.pth python/sitecustomize.py COPYONLY)
  # So that serving engines find their plug-ins there too.
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pyproject.toml)
  file(READ pyproject.toml project)
  string(REGEX MATCHALL "\\[project.entry-points[^\n]*\n[^\n]*\n" points "${project}")
  string(REGEX REPLACE "project.entry-points.|[\";]" "" points "${points}")
  file(WRITE "${PROJECT_BINARY_DIR}/python/wavetune.dist-info/entry_points.txt" "${points}")
  file(WRITE "${PROJECT_BINARY_DIR}/python/wavetune.dist-info/METADATA" "Name: wavetune\nVersion: ${PROJECT_VERSION}\n")
endif()
