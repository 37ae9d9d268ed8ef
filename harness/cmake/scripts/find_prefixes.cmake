# A toolchain file may confine searches to its target's root. The cell's dependencies lie outside it.
list(APPEND CMAKE_FIND_ROOT_PATH ${HARNESS_PREFIXES})
