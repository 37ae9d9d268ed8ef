# Has FetchContent download each dependency once for all cells, and gives this cell a copy.
#
# FetchContent reads FETCHCONTENT_FULLY_DISCONNECTED just before it would download, in
# FetchContent_MakeAvailable and in FetchContent_Populate alike. A dependency provider would miss
# the second, and take the place of the project's own. Should a later CMake read it elsewhere,
# the details are not found, and each cell downloads for itself.

cmake_policy(PUSH)
cmake_policy(VERSION 4.0)

function(_harness_fetch name details)
  set(places SOURCE_DIR BINARY_DIR SUBBUILD_DIR DOWNLOAD_DIR SOURCE_SUBDIR)
  set(ours EXCLUDE_FROM_ALL SYSTEM OVERRIDE_FIND_PACKAGE __DIRECT_POPULATION)
  cmake_parse_arguments(given "${ours};EXTERNALPROJECT_INTERNAL_ARGUMENT_SEPARATOR" "${places}" "" ${details})
  # Its empty commands, as in UPDATE_COMMAND "", have lost their values.
  string(REGEX REPLACE ";[A-Z]+_COMMAND(;[A-Z]+_COMMAND)*(;[A-Z_]+;|$)" "\\2" what ";${given_UNPARSED_ARGUMENTS}")
  list(FILTER what INCLUDE REGEX ".")
  # What is on this machine already may change, and costs nothing to copy.
  if(NOT ";${what}" MATCHES ";(GIT_REPOSITORY;[^;]|URL;[a-z]+://)" OR ";${what}" MATCHES ";URL;file:")
    return()
  endif()
  set(copy "${FETCHCONTENT_BASE_DIR}/${name}-src")
  if(given_SOURCE_DIR)
    cmake_path(ABSOLUTE_PATH given_SOURCE_DIR BASE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}" OUTPUT_VARIABLE copy)
  endif()
  string(SHA256 key "${what}")
  string(SUBSTRING ${key} 0 12 key)
  set(shared "$ENV{HARNESS_FETCHED}/${key}")
  set(offline "$ENV{HARNESS_OFFLINE}")
  if(";${what}" MATCHES ";GIT_REPOSITORY;(/|[A-Za-z]:/|file:)")
    set(offline "")
  endif()
  # A patch or a command of the project's own may do something else in each cell.
  set(is_private OFF)
  if(";${what}" MATCHES ";(PATCH|UPDATE|DOWNLOAD)_COMMAND;[^;]*[a-z]")
    set(is_private ON)
  endif()
  if(offline AND ((is_private AND NOT EXISTS "${copy}") OR NOT (is_private OR EXISTS "${shared}/complete")))
    message(FATAL_ERROR "--offline forbids FetchContent to download ${name}.")
  elseif(is_private)
    return()
  endif()

  file(LOCK "${shared}/lock" GUARD FUNCTION)
  # A branch moves on, so git is asked again. It does not fetch a tag or a commit that it has.
  if(NOT EXISTS "${shared}/complete" OR (NOT offline AND "GIT_REPOSITORY" IN_LIST what))
    # In a process of its own, whose record of what it has done is the same for every cell.
    list(JOIN what "]==] [==[" quoted)
    file(WRITE "${shared}/fetch.cmake"
      "cmake_minimum_required(VERSION 4.0)\ninclude(FetchContent)\n"
      "FetchContent_Populate(content QUIET SOURCE_DIR source [==[${quoted}]==])\n")
    execute_process(COMMAND "${CMAKE_COMMAND}" -P fetch.cmake WORKING_DIRECTORY "${shared}"
      RESULT_VARIABLE failed OUTPUT_VARIABLE said ERROR_VARIABLE said)
    if(failed AND NOT EXISTS "${shared}/complete")
      message(FATAL_ERROR "FetchContent could not get ${name}:\n${said}")
    endif()
    file(TOUCH "${shared}/complete")
  endif()

  set(version "${key}")
  if(EXISTS "${shared}/source/.git")
    execute_process(COMMAND git rev-parse HEAD WORKING_DIRECTORY "${shared}/source" OUTPUT_VARIABLE head)
    string(APPEND version "${head}")
  endif()
  set(stamp "${FETCHCONTENT_BASE_DIR}/${name}-copied")
  set(copied "")
  if(EXISTS "${stamp}")
    file(READ "${stamp}" copied)
  endif()
  if(NOT copied STREQUAL version OR NOT EXISTS "${copy}")
    file(REMOVE_RECURSE "${stamp}" "${copy}")
    file(COPY "${shared}/source/" DESTINATION "${copy}")
    if(copied)  # The objects of the other version must not look newer.
      file(GLOB_RECURSE files "${copy}/*")
      file(TOUCH_NOCREATE ${files})
    endif()
    file(WRITE "${stamp}" "${version}")
  endif()
  set(FETCHCONTENT_FULLY_DISCONNECTED ON PARENT_SCOPE)
endfunction()

macro(_harness_on_fetch variable access value)
  if("${access}" MATCHES "READ" AND CMAKE_CURRENT_FUNCTION MATCHES "FetchContent_Populate$"
      AND DEFINED contentDetails AND DEFINED ENV{HARNESS_FETCHED} AND NOT "${value}")
    _harness_fetch("${contentNameLower}" "${contentDetails}")
  endif()
endmacro()

variable_watch(FETCHCONTENT_FULLY_DISCONNECTED _harness_on_fetch)
cmake_policy(POP)
