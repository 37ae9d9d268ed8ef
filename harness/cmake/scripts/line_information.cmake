# Gives the CUDA sources of every target line information, whatever the project does to
# CMAKE_CUDA_FLAGS. Unlike -G, that changes no instruction. nvcc warns if it gets both, and a
# project may make warnings errors, so a target that has -G is left as it is.

if(COMMAND _harness_add_line_information)
  return()
endif()
cmake_policy(PUSH)
cmake_policy(VERSION 3.15...4.0)
include("${CMAKE_CURRENT_LIST_DIR}/at_end.cmake")

# Lists the options of a target and of all that it links, if they mention -G under any condition.
function(_harness_device_debug_options target result)
  set(found "")
  set(seen "")
  set(left ${target})
  set(prefix "")
  while(NOT left STREQUAL "")
    list(POP_FRONT left name)
    if(TARGET "${name}" AND NOT name IN_LIST seen)
      list(APPEND seen ${name})
      get_property(options TARGET ${name} PROPERTY ${prefix}COMPILE_OPTIONS)
      if(options MATCHES "(^|[ :;])(-G|--device-debug)($|[ ;>])")
        list(APPEND found "${options}")
      endif()
      get_property(libraries TARGET ${name} PROPERTY ${prefix}LINK_LIBRARIES)
      string(REGEX REPLACE "\\$<BUILD_INTERFACE:([^<>]*)>" "\\1" libraries "${libraries}")
      list(APPEND left ${libraries})
      set(prefix INTERFACE_)
    endif()
  endwhile()
  set(${result} "${found}" PARENT_SCOPE)
endfunction()

function(_harness_add_line_information_to target flags)
  get_property(own_flags TARGET ${target} PROPERTY COMPILE_FLAGS)
  _harness_device_debug_options(${target} options)
  # CMake expands another target's options only once, so a test of them would take them away.
  if("${flags} ${own_flags}" MATCHES "(^| )(-G|--device-debug)( |$)"
      OR options MATCHES "TARGET_PROPERTY")
    return()
  endif()
  # Options may depend on the build type. A property cannot test itself, so this tests a copy.
  set_property(TARGET ${target} PROPERTY HARNESS_OPTIONS "${options}")
  set(options "$<TARGET_GENEX_EVAL:${target},$<TARGET_PROPERTY:${target},HARNESS_OPTIONS>>")
  set(has_debug "$<BOOL:$<FILTER:${options},INCLUDE,(^|[ :])(-G|--device-debug)( |$)>>")
  set_property(TARGET ${target} APPEND PROPERTY COMPILE_OPTIONS
    "$<$<AND:$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>,$<NOT:${has_debug}>>:-lineinfo>"
    "$<$<COMPILE_LANG_AND_ID:CUDA,Clang>:SHELL:-Xarch_device -gline-tables-only>")
endfunction()

function(_harness_add_line_information_in directory)
  get_directory_property(config DIRECTORY "${directory}" DEFINITION CMAKE_BUILD_TYPE)
  string(TOUPPER "${config}" config)
  get_directory_property(flags DIRECTORY "${directory}" DEFINITION CMAKE_CUDA_FLAGS)
  get_directory_property(more DIRECTORY "${directory}" DEFINITION CMAKE_CUDA_FLAGS_${config})
  get_directory_property(targets DIRECTORY "${directory}" BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_property(type TARGET ${target} PROPERTY TYPE)
    if(type MATCHES "^(EXECUTABLE|(STATIC|SHARED|MODULE|OBJECT)_LIBRARY)$")
      _harness_add_line_information_to(${target} "${flags} ${more}")
    endif()
  endforeach()
  get_directory_property(children DIRECTORY "${directory}" SUBDIRECTORIES)
  foreach(child IN LISTS children)
    _harness_add_line_information_in("${child}")
  endforeach()
endfunction()

function(_harness_add_line_information)
  _harness_add_line_information_in("${CMAKE_SOURCE_DIR}")
endfunction()

_harness_at_end(_harness_add_line_information)
cmake_policy(POP)
