# A layer is a folder under src/. Its files may include those of the layers below it, and no others.
# Included, this file declares layers; run as a script, it checks the includes under ROOT.

if(CMAKE_SCRIPT_MODE_FILE)
  file(GLOB_RECURSE files RELATIVE "${ROOT}" "${ROOT}/*")
  foreach(file IN LISTS files)
    string(REGEX REPLACE "/.*" "" layer "${file}")
    file(STRINGS "${ROOT}/${file}" includes REGEX "^#include \"")
    list(TRANSFORM includes REPLACE "^#include \"([^\"]*)\".*" "\\1")
    foreach(header IN LISTS includes)
      string(REGEX REPLACE "/.*" "" used "${header}")
      # Public headers and device code belong to no layer, and a front may use every one.
      if((DEFINED BELOW_${used} OR used MATCHES "^(${FRONTS}|\\.\\.)$") AND NOT used STREQUAL layer
         AND NOT used MATCHES "^(${BELOW_${layer}})$"
         AND NOT (layer MATCHES "^(${FRONTS})$" AND DEFINED BELOW_${used}))
        message(SEND_ERROR " ${file} includes ${header}, but ${layer} may not use ${used}")
      endif()
    endforeach()
  endforeach()
  return()
endif()

# The target wavetune_NAME. It USES these layers and all below them, and LINKS these libraries.
function(wavetune_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "USES;LINKS")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "src/${name}/*.cpp")
  add_library(wavetune_${name} STATIC ${sources})
  target_link_libraries(wavetune_${name} PUBLIC wavetune_settings ${arg_LINKS})
  set(below ${arg_USES})
  foreach(used IN LISTS arg_USES)
    target_link_libraries(wavetune_${name} PUBLIC wavetune_${used})
    get_target_property(further wavetune_${used} LAYERS_BELOW)
    list(APPEND below ${further})
  endforeach()
  set_target_properties(wavetune_${name} PROPERTIES LAYERS_BELOW "${below}")
  list(JOIN below "|" pattern)
  set_property(GLOBAL APPEND PROPERTY WAVETUNE_LAYERS "-DBELOW_${name}=${pattern}")
endfunction()

# A test that fails on each include under `root` that goes against the layers.
function(wavetune_test_layers name root)
  get_property(layers GLOBAL PROPERTY WAVETUNE_LAYERS)
  add_test(NAME ${name} COMMAND "${CMAKE_COMMAND}" "-DROOT=${root}" "-DFRONTS=cli|python" ${layers}
                                -P "${CMAKE_CURRENT_FUNCTION_LIST_FILE}")
endfunction()
