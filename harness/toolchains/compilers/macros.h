/* Preprocessed, this lists the macros by which a compiler of cl's kind is known. */
#ifdef _MSC_FULL_VER
define "_MSC_FULL_VER" _MSC_FULL_VER
#endif
#ifdef _MSVC_LANG
define "_MSVC_LANG" _MSVC_LANG
#endif
#ifdef _WIN32
define "_WIN32" _WIN32
#endif
#ifdef _M_X64
define "_M_X64" _M_X64
#endif
#ifdef _M_ARM64
define "_M_ARM64" _M_ARM64
#endif
#ifdef __clang__
define "__clang__" __clang__
#endif
#ifdef __clang_major__
define "__clang_major__" __clang_major__
#endif
#ifdef __clang_minor__
define "__clang_minor__" __clang_minor__
#endif
#ifdef __clang_patchlevel__
define "__clang_patchlevel__" __clang_patchlevel__
#endif
#ifdef __INTEL_LLVM_COMPILER
define "__INTEL_LLVM_COMPILER" __INTEL_LLVM_COMPILER
#endif
