# Has FetchContent download each dependency once for all cells, and gives this cell a copy.
#
# FetchContent reads FETCHCONTENT_FULLY_DISCONNECTED just before it would download, in
# FetchContent_MakeAvailable and in FetchContent_Populate alike. A dependency provider would miss
# the second, and take the place of the project's own. Should a later CMake read it elsewhere,
# the details are not found, and each cell downloads for itself.

cmake_policy(PUSH)
cmake_policy(VERSION 4.0)

# Of the files' names and contents, apart from git's own, which change whenever it is asked.
function(_harness_checksum folder result)
  string(REGEX REPLACE "[[*?]" "[\\0]" literal "${folder}")
  file(GLOB_RECURSE names RELATIVE "${folder}" "${literal}/*")
  # A lone bracket would join the rest of the list into one name.
  string(REPLACE "[" "//open" names "${names}")
  string(REPLACE "]" "//close" names "${names}")
  list(FILTER names EXCLUDE REGEX "^\\.git/")
  string(SHA1 sum "")
  foreach(name IN LISTS names)
    string(REPLACE "//open" "[" name "${name}")
    string(REPLACE "//close" "]" name "${name}")
    if(EXISTS "${folder}/${name}" AND NOT IS_DIRECTORY "${folder}/${name}")
      file(SHA1 "${folder}/${name}" content)
      string(SHA1 sum "${sum}${name}${content}")
    endif()
  endforeach()
  set(${result} "${sum}" PARENT_SCOPE)
endfunction()

function(_harness_head folder result)
  set(head "")
  if(EXISTS "${folder}/.git")
    execute_process(COMMAND git rev-parse HEAD WORKING_DIRECTORY "${folder}" OUTPUT_VARIABLE head)
  endif()
  set(${result} "${head}" PARENT_SCOPE)
endfunction()

# In a process of its own, whose record of what it has done is the same for every cell.
function(_harness_download name what shared)
  list(JOIN what "]==] [==[" quoted)
  file(WRITE "${shared}/fetch.cmake"
    "cmake_minimum_required(VERSION 4.0)\ninclude(FetchContent)\n"
    "if(NOT DEFINED ENV{GIT_HTTP_LOW_SPEED_TIME})\n"
    "  set(ENV{GIT_HTTP_LOW_SPEED_LIMIT} 1)\n  set(ENV{GIT_HTTP_LOW_SPEED_TIME} 60)\nendif()\n"
    "FetchContent_Populate(content QUIET SOURCE_DIR source\n"
    "  DOWNLOAD_NO_PROGRESS ON INACTIVITY_TIMEOUT 60 [==[${quoted}]==])\n")
  file(REMOVE "${shared}/_deps/content-stamp/update.stamp")  # With it, git would not be asked.
  execute_process(COMMAND "${CMAKE_COMMAND}" -P fetch.cmake WORKING_DIRECTORY "${shared}"
    RESULT_VARIABLE failed OUTPUT_VARIABLE said ERROR_VARIABLE said)
  if(failed AND NOT EXISTS "${shared}/complete")
    string(REGEX REPLACE "CMake Error at [^\n]*|(--- LOG BEGIN|Call Stack).*" "" said "${said}")
    string(REGEX REPLACE "[ \n]+" " " said "${said}")
    # CMake says no more than this of a file that arrived, and has another hash.
    string(REGEX REPLACE "Each download failed! $" "its hash is not the one given" said "${said}")
    # Indented, it stays on one line.
    message(FATAL_ERROR " FetchContent could not get ${name}:${said}")
  endif()
endfunction()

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
  set(forbidden "--offline forbids FetchContent to download ${name}.")
  if(is_private)
    if(offline AND NOT EXISTS "${copy}")
      message(FATAL_ERROR "${forbidden}")
    endif()
    return()
  endif()

  file(LOCK "${shared}.lock" GUARD FUNCTION)
  set(noted "")
  if(EXISTS "${shared}/complete")
    file(READ "${shared}/complete" noted)
  endif()
  _harness_checksum("${shared}/source" checksum)
  if(NOT noted STREQUAL checksum)
    if(offline)
      message(FATAL_ERROR "${forbidden}")
    endif()
    file(REMOVE_RECURSE "${shared}")  # Damaged, or the remains of a download that was cut.
  endif()
  # A branch moves on, so git is asked again. It does not fetch a tag or a commit that it has.
  if(NOT EXISTS "${shared}/complete" OR (NOT offline AND "GIT_REPOSITORY" IN_LIST what))
    _harness_head("${shared}/source" before)
    _harness_download("${name}" "${what}" "${shared}")
    _harness_head("${shared}/source" after)
    if(NOT EXISTS "${shared}/complete" OR NOT before STREQUAL after)
      _harness_checksum("${shared}/source" checksum)
      file(WRITE "${shared}/complete" "${checksum}")
    endif()
  endif()

  _harness_head("${shared}/source" head)
  set(version "${key}${head}")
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
