# The package check's consumer. For each target that a package gives, it has a probe and a program.
#
# HARNESS_REQUEST names a script that sets `_harness_targets`, and for the Nth of them the suffix of
# its language. For a CMake package it also names the package. For pkg-config it defines the targets.
cmake_minimum_required(VERSION 3.7...3.26)
project(harness_consumer LANGUAGES ${HARNESS_LANGUAGES})
include("${CMAKE_CURRENT_LIST_DIR}/../usage_probe.cmake")

# Has the linker take every object of a static library, and so look for all that those need.
function(_harness_link_whole program archive)
  if(MSVC)
    target_link_libraries(${program} PRIVATE "-WHOLEARCHIVE:${archive}" -FORCE:MULTIPLE)
  elseif(APPLE)
    target_link_libraries(${program} PRIVATE -Wl,-force_load "${archive}")
  else()
    target_link_libraries(${program} PRIVATE -Wl,--allow-multiple-definition
                          -Wl,--whole-archive "${archive}" -Wl,--no-whole-archive)
  endif()
endfunction()

function(_harness_add_consumer number target)
  get_property(type TARGET ${target} PROPERTY TYPE)
  set(program consumer_${number})
  set(file "$<TARGET_FILE:${target}>")
  if(NOT type MATCHES "^(EXECUTABLE|MODULE_LIBRARY)$")
    set(main "${CMAKE_BINARY_DIR}/main.${_harness_language_${number}}")
    file(WRITE "${main}" "int main(void) { return 0; }\n")
    add_executable(${program} "${main}")
    # The program calls nothing, and the linker would drop a library that it does not call.
    if(NOT WIN32 AND NOT APPLE)
      target_link_libraries(${program} PRIVATE -Wl,--no-as-needed)
    endif()
    set(archives "${_harness_archives_${number}}")
    if(type STREQUAL "STATIC_LIBRARY")
      set(archives "${file}")
    endif()
    # CUDA's device linker takes only the objects that are called, and the others cannot link alone.
    if(NOT _harness_is_relocatable_${number})
      foreach(archive IN LISTS archives)
        _harness_link_whole(${program} "${archive}")
      endforeach()
    endif()
    target_link_libraries(${program} PRIVATE ${target})
    _harness_add_probe(${number} ${target})
    set(file "$<TARGET_FILE:${program}>")
  endif()
  file(GENERATE OUTPUT "${CMAKE_BINARY_DIR}/${program}.txt" CONTENT "${type}\n${file}")
endfunction()

include("${HARNESS_REQUEST}")
if(_harness_package)
  find_package(${_harness_package} CONFIG REQUIRED ${_harness_components})
  file(WRITE "${CMAKE_BINARY_DIR}/found.txt" "${${_harness_package}_DIR}")
endif()

# A package from before imported targets only sets variables.
if(_harness_targets STREQUAL "harness::variables")
  add_library(harness::variables INTERFACE IMPORTED)
  string(TOUPPER "${_harness_package}" _harness_upper)
  foreach(_harness_name ${_harness_package} ${_harness_upper})
    set_property(TARGET harness::variables APPEND PROPERTY INTERFACE_INCLUDE_DIRECTORIES
                 ${${_harness_name}_INCLUDE_DIRS} ${${_harness_name}_INCLUDE_DIR})
    target_link_libraries(harness::variables INTERFACE ${${_harness_name}_LIBRARIES})
  endforeach()
endif()

set(_harness_number 0)
foreach(_harness_target IN LISTS _harness_targets)
  if(TARGET ${_harness_target})
    _harness_add_consumer(${_harness_number} ${_harness_target})
  endif()
  math(EXPR _harness_number "${_harness_number} + 1")
endforeach()
