# Copies text files into a C++ source that defines `EmbeddedFiles FUNCTION()`.
# Included, it offers wavetune_embed(); run as a script, it writes the source.

if(CMAKE_SCRIPT_MODE_FILE)
  set(text "#include \"base/embedded.hpp\"\nnamespace wavetune::detail {\n")
  string(APPEND text "EmbeddedFiles ${FUNCTION}() {\n  static constexpr EmbeddedFile kFiles[] = {\n")
  string(REPLACE "|" ";" names "${NAMES}")
  foreach(name IN LISTS names)
    file(READ "${ROOT}/${name}" contents)
    string(APPEND text "{\"${name}\", R\"embedded(${contents})embedded\"},\n")
  endforeach()
  string(APPEND text "  };\n  return kFiles;\n}\n}\n")
  file(WRITE "${OUTPUT}" "${text}")
  return()
endif()

# Adds to `target` a function that returns the files under `root` that match the further arguments.
function(wavetune_embed target function root)
  list(TRANSFORM ARGN PREPEND "${root}/" OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE names RELATIVE "${root}" CONFIGURE_DEPENDS ${patterns})
  list(TRANSFORM names PREPEND "${root}/" OUTPUT_VARIABLE paths)
  list(JOIN names "|" joined)
  set(output "${CMAKE_CURRENT_BINARY_DIR}/embedded_${function}.cpp")
  add_custom_command(
    OUTPUT "${output}"
    COMMAND "${CMAKE_COMMAND}" "-DFUNCTION=${function}" "-DROOT=${root}" "-DNAMES=${joined}"
            "-DOUTPUT=${output}" -P "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
    DEPENDS ${paths} "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
    VERBATIM)
  target_sources(${target} PRIVATE "${output}")
endfunction()
