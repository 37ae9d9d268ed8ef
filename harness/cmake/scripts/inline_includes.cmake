# Keeps nvcc's include directories on its command line, as they are with Ninja. With Makefiles,
# CMake puts them in a file of options, and the launcher caches no compile that has one.
function(_harness_on_response_file variable access value)
  if(access STREQUAL "MODIFIED_ACCESS" AND value)
    set(${variable} 0 PARENT_SCOPE)
  endif()
endfunction()

variable_watch(CMAKE_CUDA_USE_RESPONSE_FILE_FOR_INCLUDES _harness_on_response_file)
