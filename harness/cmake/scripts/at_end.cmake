# Defines _harness_at_end(NAME), which has CMake call a function at the end of the top CMakeLists.txt.

# Before 3.19, CMake defers no call. But it empties this variable when it has read the top file.
function(_harness_on_list_dir variable access value)
  if(access STREQUAL "MODIFIED_ACCESS" AND value STREQUAL "")
    get_property(script GLOBAL PROPERTY HARNESS_AT_END)
    set_property(GLOBAL PROPERTY HARNESS_AT_END "")
    if(script)
      file(WRITE "${CMAKE_BINARY_DIR}/CMakeFiles/harness_at_end.cmake" "${script}")
      include("${CMAKE_BINARY_DIR}/CMakeFiles/harness_at_end.cmake")
    endif()
  endif()
endfunction()

function(_harness_at_end name)
  if(CMAKE_VERSION VERSION_LESS 3.19)
    set_property(GLOBAL APPEND_STRING PROPERTY HARNESS_AT_END "${name}()\n")
    variable_watch(CMAKE_CURRENT_LIST_DIR _harness_on_list_dir)
  else()
    # A deferred call's name would be evaluated only when it is made.
    cmake_language(EVAL CODE "cmake_language(DEFER DIRECTORY \"\${CMAKE_SOURCE_DIR}\" CALL ${name})")
  endif()
endfunction()
