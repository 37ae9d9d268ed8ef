# Has gfortran link clang's sanitizer runtime. CMake reads this file as it enables Fortran.
#
# The cell's link flags would make gfortran link gcc's runtime, which cannot be in one program with
# clang's. CMake would also take that for one of Fortran's own libraries, and add it to other links.

if(NOT CMAKE_Fortran_COMPILER_ID STREQUAL "GNU")
  return()
endif()

string(REGEX MATCHALL "-fsanitize=[a-z,]+" _harness_asked "${CMAKE_EXE_LINKER_FLAGS}")
execute_process(
  COMMAND "$ENV{CXX}" "-###" ${_harness_asked} "${CMAKE_CURRENT_LIST_FILE}"
  ERROR_VARIABLE _harness_link
)
string(REGEX MATCHALL "\"[^\"]*libclang_rt\\.[a-z]*san[^\"]*\\.a\"" _harness_runtime "${_harness_link}")
# The part for C++ needs the C++ library, so it is linked only as far as C++ code calls for it.
set(_harness_cxx_runtime "${_harness_runtime}")
list(FILTER _harness_runtime EXCLUDE REGEX "_cxx[^/]*$")
list(FILTER _harness_cxx_runtime INCLUDE REGEX "_cxx[^/]*$")
string(REPLACE ";" " " _harness_runtime "${_harness_runtime}")
string(REPLACE ";" " " _harness_cxx_runtime "${_harness_cxx_runtime}")

# As with clang, only programs get the runtime, and they export it to their shared libraries.
set(CMAKE_Fortran_LINK_EXECUTABLE
  "<CMAKE_Fortran_COMPILER> <LINK_FLAGS> <FLAGS> -fno-sanitize=all -rdynamic \
-Wl,--whole-archive ${_harness_runtime} -Wl,--no-whole-archive \
<OBJECTS> -o <TARGET> <LINK_LIBRARIES> ${_harness_cxx_runtime} -lpthread -lrt -ldl -lresolv"
)
set(CMAKE_Fortran_CREATE_SHARED_LIBRARY
  "<CMAKE_Fortran_COMPILER> -fPIC <LANGUAGE_COMPILE_FLAGS> <LINK_FLAGS> -fno-sanitize=all -shared \
<SONAME_FLAG><TARGET_SONAME> -o <TARGET> <OBJECTS> <LINK_LIBRARIES>"
)
