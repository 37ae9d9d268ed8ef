# Makes FetchContent download each dependency once for all cells, and gives this cell a copy.
#
# The script watches FETCHCONTENT_FULLY_DISCONNECTED, which both FetchContent_MakeAvailable and
# FetchContent_Populate read just before they download. A dependency provider would miss the second,
# and would replace the project's own provider. If a later CMake reads the variable somewhere else,
# the script does not find the download's details, and each cell downloads for itself.
# FetchContent_Populate with options of its own does not read it, and is caught as it begins.

# The module that runs this script before project() has done its job, or is not needed.
if(CMAKE_MODULE_PATH MATCHES "/before_project(;|$)")
  get_filename_component(_harness_early "${CMAKE_CURRENT_LIST_DIR}/before_project" ABSOLUTE)
  list(REMOVE_ITEM CMAKE_MODULE_PATH "${_harness_early}")
  if(NOT CMAKE_MODULE_PATH)
    unset(CMAKE_MODULE_PATH)
  endif()
  get_property(_harness_cached CACHE CMAKE_MODULE_PATH PROPERTY VALUE)
  if(_harness_cached MATCHES "/before_project$")
    unset(CMAKE_MODULE_PATH CACHE)
  endif()
  unset(_harness_early)
  unset(_harness_cached)
endif()

if(COMMAND _harness_fetch OR CMAKE_VERSION VERSION_LESS 3.14)
  return()
endif()
cmake_policy(PUSH)
cmake_policy(VERSION 3.14...4.0)

# Hashes the files' names and contents. Git's own files are left out, since any query changes them.
function(_harness_checksum directory result)
  string(REGEX REPLACE "[[*?]" "[\\0]" literal "${directory}")
  file(GLOB_RECURSE names RELATIVE "${directory}" "${literal}/*")
  # In a CMake list, an unmatched bracket would join all the later names into one.
  string(REPLACE "[" "//open" names "${names}")
  string(REPLACE "]" "//close" names "${names}")
  list(FILTER names EXCLUDE REGEX "^\\.git/")
  string(SHA1 sum "")
  foreach(name IN LISTS names)
    string(REPLACE "//open" "[" name "${name}")
    string(REPLACE "//close" "]" name "${name}")
    if(EXISTS "${directory}/${name}" AND NOT IS_DIRECTORY "${directory}/${name}")
      file(SHA1 "${directory}/${name}" content)
      string(SHA1 sum "${sum}${name}${content}")
    endif()
  endforeach()
  set(${result} "${sum}" PARENT_SCOPE)
endfunction()

# Sets `result` to whether the shared clone is at the commit that its branch or tag now has upstream.
function(_harness_is_at_head name options directory result)
  cmake_parse_arguments(given "" "GIT_TAG;GIT_REMOTE_NAME" "" GIT_TAG master GIT_REMOTE_NAME origin ${options})
  set(${result} ON PARENT_SCOPE)
  execute_process(COMMAND git rev-parse HEAD WORKING_DIRECTORY "${directory}"
    OUTPUT_VARIABLE head OUTPUT_STRIP_TRAILING_WHITESPACE)
  string(TOLOWER "${given_GIT_TAG}" commit)
  string(FIND "${head}" "${commit}" at)
  if(at EQUAL 0 AND commit MATCHES "....")
    return()
  endif()
  string(REGEX REPLACE "^${given_GIT_REMOTE_NAME}/" "" ref "${given_GIT_TAG}")
  execute_process(
    COMMAND git -c http.lowSpeedLimit=1 -c http.lowSpeedTime=60 ls-remote "${given_GIT_REMOTE_NAME}"
      "${ref}" "${ref}^{}"
    WORKING_DIRECTORY "${directory}" RESULT_VARIABLE failed OUTPUT_VARIABLE refs ERROR_VARIABLE output)
  if(failed)
    # Tags are not meant to move, so the clone of a tag is used when the remote cannot be reached.
    execute_process(COMMAND git show-ref --verify --quiet "refs/tags/${ref}"
      WORKING_DIRECTORY "${directory}" RESULT_VARIABLE is_no_tag)
    if(is_no_tag)
      _harness_give_up("${name}" " its branch ${ref} cannot be updated: ${output}")
    endif()
    return()
  endif()
  # git also lists the refs that only end in that name.
  foreach(line "${ref}\n" "refs/heads/${ref}\n" "refs/tags/${ref}\n" "refs/tags/${ref}^{}\n")
    string(FIND "${refs}" "${head}\t${line}" at)
    if(at GREATER -1)
      return()
    endif()
  endforeach()
  set(${result} OFF PARENT_SCOPE)
endfunction()

# Stops the configure with a one-line error, which the harness recognises by its first words.
function(_harness_give_up name output)
  string(REGEX REPLACE "[ \n]+" " " output "${output}")
  # This is all that CMake prints when a file was downloaded but has the wrong hash.
  string(REGEX REPLACE "Each download failed! $" "its hash is not the one given" output "${output}")
  # CMake does not wrap a message that is indented.
  message(FATAL_ERROR " FetchContent could not get ${name}:${output}")
endfunction()

# Stops the configure, and tells the harness which download --offline has refused.
function(_harness_refuse name address)
  if(DEFINED ENV{HARNESS_REFUSED})
    file(APPEND "$ENV{HARNESS_REFUSED}" "fetch ${name} ${address}\n")
  endif()
  message(FATAL_ERROR "--offline forbids FetchContent to download ${name}.")
endfunction()

# Downloads with a separate CMake process. An earlier download stays until the new one is complete.
function(_harness_download name options shared)
  string(SUBSTRING "${options}" 1 -1 options)
  list(JOIN options "]==] [==[" quoted)
  set(draft "${shared}.draft")
  file(REMOVE_RECURSE "${draft}")
  set(settings "")
  foreach(setting NETRC NETRC_FILE TLS_VERIFY TLS_CAINFO TLS_VERSION)
    if(DEFINED CMAKE_${setting})
      string(APPEND settings "set(CMAKE_${setting} [==[${CMAKE_${setting}}]==])\n")
    endif()
  endforeach()
  file(WRITE "${draft}/CMakeLists.txt"
    "cmake_minimum_required(VERSION 4.0)\nproject(download NONE)\n${settings}include(FetchContent)\n"
    "if(NOT DEFINED ENV{GIT_HTTP_LOW_SPEED_TIME})\n"
    "  set(ENV{GIT_HTTP_LOW_SPEED_LIMIT} 1)\n  set(ENV{GIT_HTTP_LOW_SPEED_TIME} 60)\nendif()\n"
    "FetchContent_Declare(content SOURCE_DIR [==[${draft}/source]==] SOURCE_SUBDIR .nothing-to-add\n"
    "  DOWNLOAD_NO_PROGRESS ON INACTIVITY_TIMEOUT 60 [==[${quoted}]==])\n"
    "FetchContent_MakeAvailable(content)\n")
  execute_process(COMMAND "$ENV{HARNESS_FETCH_CMAKE}" -S . -B build -G Ninja -DCMAKE_TOOLCHAIN_FILE=
      "-DCMAKE_MAKE_PROGRAM=$ENV{HARNESS_FETCH_NINJA}"
    WORKING_DIRECTORY "${draft}" RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE output)
  file(REMOVE_RECURSE "${draft}/build")
  if(failed)
    file(REMOVE_RECURSE "${draft}")
    string(REGEX REPLACE "CMake Error at [^\n]*|(--- LOG BEGIN|Call Stack).*" "" output "${output}")
    _harness_give_up("${name}" "${output}")
  endif()
  _harness_checksum("${draft}/source" checksum)
  file(WRITE "${draft}/complete" "${checksum}")
  file(REMOVE_RECURSE "${shared}")
  file(RENAME "${draft}" "${shared}")
endfunction()

# Separates the download's options from the rest, such as a patch, which each cell applies itself.
# Both lists begin with an empty item, and keep their empty values. If the cell's CMake is too old
# to know an option, the first is left empty, so that this CMake gets to reject it.
function(_harness_split details download rest)
  file(READ "${CMAKE_ROOT}/Modules/ExternalProject.cmake" known)
  file(READ "${CMAKE_ROOT}/Modules/FetchContent.cmake" also_known)
  set(${download} "" PARENT_SCOPE)
  set(of_download "")
  set(of_rest "")
  set(list of_rest)
  foreach(word IN LISTS details)
    set(is_option ON)
    if(word MATCHES "^(DOWNLOAD_DIR|(SOURCE|BINARY|SUBBUILD)_(SUB)?DIR|EXCLUDE_FROM_ALL|SYSTEM|LIST_SEPARATOR)$"
        OR word MATCHES "^((PATCH|CONFIGURE|BUILD|INSTALL|TEST)_COMMAND|CMAKE_[A-Z_]+|OVERRIDE_FIND_PACKAGE)$"
        OR word MATCHES "^(QUIET|FIND_PACKAGE_ARGS|__DIRECT_POPULATION|EXTERNALPROJECT_INTERNAL_ARGUMENT_SEPARATOR)$")
      set(list of_rest)
    elseif(word MATCHES "^(URL|TIMEOUT|NETRC|(URL|GIT|DOWNLOAD|UPDATE|TLS|HTTP|NETRC|INACTIVITY)_[A-Z0-9_]+)$")
      set(list of_download)
    else()
      set(is_option OFF)
    endif()
    if(is_option AND NOT "${known}${also_known}" MATCHES "[^A-Z_]${word}[^A-Z_]")
      return()
    endif()
    string(REPLACE ";" "\\;" word "${word}")
    string(APPEND ${list} ";${word}")
  endforeach()
  set(${download} "${of_download}" PARENT_SCOPE)
  set(${rest} "${of_rest}" PARENT_SCOPE)
endfunction()

# Sets `result` to whether the path is inside the cell's directory, where no file is the user's own.
function(_harness_is_in_cell path result)
  get_filename_component(cell "${CMAKE_BINARY_DIR}" DIRECTORY)
  get_filename_component(cell "${cell}" REALPATH)
  while(NOT EXISTS "${path}" AND path MATCHES "/.")
    get_filename_component(path "${path}" DIRECTORY)
  endwhile()
  get_filename_component(path "${path}" REALPATH)
  string(FIND "${path}/" "${cell}/" at)
  string(COMPARE EQUAL "${at}" 0 is_inside)
  set(${result} ${is_inside} PARENT_SCOPE)
endfunction()

# Brings the shared download up to date, and copies it to where FetchContent expects the sources.
# If it has, it sets `_harness_rest` to the options that remain for FetchContent.
function(_harness_fetch name details copy)
  _harness_split("${details}" options rest)
  cmake_parse_arguments(given "" "SOURCE_DIR;DOWNLOAD_DIR;DOWNLOAD_NO_EXTRACT" "" ${rest} ${options})
  # Local files are not shared, because they may change and are cheap to copy.
  if(NOT "${options}" MATCHES ";(GIT_REPOSITORY;[^;]|URL;[a-z]+://)" OR "${options}" MATCHES ";URL;file:")
    return()
  endif()
  if(given_SOURCE_DIR)
    get_filename_component(copy "${given_SOURCE_DIR}" ABSOLUTE BASE_DIR "${CMAKE_CURRENT_BINARY_DIR}")
  endif()
  set(places "${copy}")
  if(given_DOWNLOAD_NO_EXTRACT AND given_DOWNLOAD_DIR)
    list(APPEND places "${given_DOWNLOAD_DIR}")
  endif()
  foreach(place IN LISTS places)
    _harness_is_in_cell("${place}" is_in_cell)
    if(NOT is_in_cell OR NOT IS_ABSOLUTE "${place}")
      return()
    endif()
  endforeach()
  string(SHA256 key "${options}")
  string(SUBSTRING ${key} 0 12 key)
  set(shared "$ENV{HARNESS_FETCHED}/${key}")
  set(offline "$ENV{HARNESS_OFFLINE}")
  # A custom download or update command is not shared, because it may differ from cell to cell.
  if("${options}" MATCHES ";(UPDATE|DOWNLOAD)_COMMAND;[^;]*[a-z]")
    return()
  endif()
  string(REGEX MATCH ";(GIT_REPOSITORY|URL);([^;]*)" address "${options}")
  set(address "${CMAKE_MATCH_2}")
  if(offline AND "GIT_REPOSITORY" IN_LIST options)
    # The user's settings may put a local mirror in the repository's place.
    execute_process(COMMAND git ls-remote --get-url "${address}" OUTPUT_VARIABLE actual ERROR_QUIET)
    if(actual MATCHES "^([A-Za-z]:/|file:|[^:]+$|/)")
      set(offline "")
    endif()
  endif()

  file(LOCK "${shared}.lock" GUARD FUNCTION)
  foreach(note complete asked)
    set(${note} "")
    if(EXISTS "${shared}/${note}")
      file(READ "${shared}/${note}" ${note})
    endif()
  endforeach()
  _harness_checksum("${shared}/source" checksum)
  set(is_current OFF)
  if(complete STREQUAL checksum)
    set(is_current ON)
  elseif(offline)
    _harness_refuse("${name}" "${address}")
  endif()
  # A branch may move, and a file without a hash may be replaced. The first cell of a run checks.
  if(is_current AND NOT offline AND NOT asked STREQUAL "run $ENV{HARNESS_RUN_ID}")
    if("GIT_REPOSITORY" IN_LIST options)
      _harness_is_at_head("${name}" "${options}" "${shared}/source" is_current)
    elseif(NOT "URL_HASH" IN_LIST options AND NOT "URL_MD5" IN_LIST options)
      set(is_current OFF)
    endif()
  endif()
  if(NOT is_current)
    _harness_download("${name}" "${options}" "${shared}")
  endif()
  if(NOT offline)
    file(WRITE "${shared}/asked" "run $ENV{HARNESS_RUN_ID}")
  endif()

  if(given_DOWNLOAD_NO_EXTRACT)
    # A single file joins whatever is there. Unlike file(COPY), this does not go by a file's time.
    foreach(place IN LISTS places)
      execute_process(COMMAND "${CMAKE_COMMAND}" -E copy_directory "${shared}/source" "${place}")
    endforeach()
  else()
    file(REMOVE_RECURSE "${copy}")
    file(COPY "${shared}/source/" DESTINATION "${copy}")
  endif()
  # Without a refresh of its index, git would report every copied file as changed.
  if(EXISTS "${copy}/.git")
    execute_process(COMMAND git update-index -q --refresh WORKING_DIRECTORY "${copy}" OUTPUT_QUIET)
  endif()
  # Given no download options, FetchContent only patches the copy.
  set(_harness_rest "SOURCE_DIR;${copy}${rest}" PARENT_SCOPE)
endfunction()

macro(_harness_on_fetch variable access value)
  if("${access}" MATCHES "READ" AND DEFINED contentNameUpper AND DEFINED ENV{HARNESS_FETCHED} AND NOT "${value}")
    set(_harness_rest "")
    set(_harness_copy "${FETCHCONTENT_BASE_DIR}/${contentNameLower}-src")
    if(CMAKE_VERSION VERSION_LESS 3.20)
      # These versions have yet to read the details, which are therefore replaced where they are kept.
      set(_harness_property "_FetchContent_${contentNameLower}_savedDetails")
      get_property(_harness_details GLOBAL PROPERTY ${_harness_property})
      _harness_fetch("${contentNameLower}" "${_harness_details}" "${_harness_copy}")
      if(_harness_rest)
        set_property(GLOBAL PROPERTY ${_harness_property} "${_harness_rest}")
        set(contentDetails "${_harness_rest}")
      endif()
    elseif(DEFINED contentDetails AND CMAKE_CURRENT_FUNCTION MATCHES "FetchContent_Populate$")
      _harness_fetch("${contentNameLower}" "${contentDetails}" "${_harness_copy}")
      if(_harness_rest MATCHES ";PATCH_COMMAND;[^;]")
        set(contentDetails "${_harness_rest}")
      elseif(_harness_rest)
        set(FETCHCONTENT_FULLY_DISCONNECTED ON)
      endif()
    endif()
  endif()
endmacro()

# CPM fetches a package in this way if it is only to be downloaded.
macro(_harness_on_populate variable access value)
  if("${access}" MATCHES "MODIFIED" AND DEFINED ENV{HARNESS_FETCHED}
      AND (CMAKE_CURRENT_FUNCTION STREQUAL "__FetchContent_Populate"
        OR (CMAKE_CURRENT_FUNCTION STREQUAL "FetchContent_Populate" AND NOT COMMAND __FetchContent_Populate)))
    # Written out, the name would stand for this macro's own arguments.
    set(_harness_arguments ARGN)
    set(_harness_rest "")
    _harness_fetch("${value}" "${${_harness_arguments}}" "${CMAKE_CURRENT_BINARY_DIR}/${value}-src")
    if(_harness_rest)
      set(ARGN "${_harness_rest}")
    endif()
  endif()
endmacro()

variable_watch(FETCHCONTENT_FULLY_DISCONNECTED _harness_on_fetch)
variable_watch(contentNameLower _harness_on_populate)
cmake_policy(POP)
