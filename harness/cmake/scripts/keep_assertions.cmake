# Keeps assert() on: removes NDEBUG from the Release flags of every language, whoever put it there.
# Nested builds get this script as their toolchain file, which CMake reads more than once.

if(COMMAND _harness_without_ndebug)
  return()
endif()
cmake_policy(PUSH)
cmake_policy(VERSION 3.5...4.0)
include("${CMAKE_CURRENT_LIST_DIR}/at_end.cmake")

set(_harness_languages C CXX CUDA HIP OBJC OBJCXX)

function(_harness_without_ndebug flags result)
  string(REGEX REPLACE "(^| +)[-/]D *NDEBUG(=[^ ]*)?( +[-/]D *NDEBUG)*( |$)" "\\4" flags "${flags}")
  set(${result} "${flags}" PARENT_SCOPE)
endfunction()

# CMake calls this watcher whenever a variable with Release flags is read or set.
function(_harness_on_release_flags variable access value)
  if(access STREQUAL "MODIFIED_ACCESS" AND value MATCHES "NDEBUG")
    _harness_without_ndebug("${value}" value)
    set(${variable} "${value}" PARENT_SCOPE)
  endif()
endfunction()

# CMake does not call a watcher when a cache entry changes, so the cache is corrected at the end.
function(_harness_mend_cached_flags)
  foreach(language IN LISTS _harness_languages)
    set(variable CMAKE_${language}_FLAGS_RELEASE)
    get_property(flags CACHE ${variable} PROPERTY VALUE)
    if(flags MATCHES "NDEBUG")
      _harness_without_ndebug("${flags}" flags)
      set_property(CACHE ${variable} PROPERTY VALUE "${flags}")
    endif()
  endforeach()
endfunction()

foreach(_harness_language IN LISTS _harness_languages)
  variable_watch(CMAKE_${_harness_language}_FLAGS_RELEASE_INIT _harness_on_release_flags)
  variable_watch(CMAKE_${_harness_language}_FLAGS_RELEASE _harness_on_release_flags)
  # The project may have set the variable before project(). Setting it again calls the watcher.
  foreach(_harness_suffix RELEASE RELEASE_INIT)
    set(_harness_variable CMAKE_${_harness_language}_FLAGS_${_harness_suffix})
    get_property(_harness_is_cached CACHE ${_harness_variable} PROPERTY TYPE SET)
    if("${${_harness_variable}}" MATCHES "NDEBUG" AND NOT _harness_is_cached)
      set(${_harness_variable} "${${_harness_variable}}")
    endif()
  endforeach()
endforeach()

_harness_at_end(_harness_mend_cached_flags)
cmake_policy(POP)
