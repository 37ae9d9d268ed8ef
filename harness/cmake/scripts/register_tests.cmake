# Used by exported presets. Makes CTest run the test programs that the project does not register.

function(_harness_register_tests)
  foreach(target IN LISTS HARNESS_TESTS)
    if(NOT TARGET ${target})
      continue()
    endif()
    # CMake adds the cross-compiling emulator only if the command begins with a target's name.
    set(command ${target})
    if(HARNESS_LAUNCHER_${target})
      set(command ${HARNESS_LAUNCHER_${target}} $<TARGET_FILE:${target}>)
    endif()
    add_test(NAME ${target} COMMAND ${command} WORKING_DIRECTORY $<TARGET_FILE_DIR:${target}>)
  endforeach()
endfunction()

cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL enable_testing)
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL _harness_register_tests)
