# Lets a cross-compiling cell find its dependencies. A toolchain file may confine CMake's searches to
# the target's root directory, and the dependencies are installed outside that.
list(APPEND CMAKE_FIND_ROOT_PATH ${HARNESS_PREFIXES})
