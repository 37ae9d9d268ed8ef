"""A small library with a sound package, into which a test can plant one fault."""

from support import run, write

FILES = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.22)
        project(shapes VERSION 1.2 LANGUAGES C)
        set(CMAKE_INSTALL_RPATH "$ORIGIN")
        add_library(roots SHARED src/roots.c)
        target_link_libraries(roots PRIVATE m)
        add_library(units INTERFACE)
        target_compile_definitions(units INTERFACE SHAPES_UNIT=double)
        add_library(shapes SHARED src/area.c)
        target_include_directories(shapes PUBLIC
            $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
        target_link_libraries(shapes PUBLIC units PRIVATE $<TARGET_FILE:roots>)
        add_dependencies(shapes roots)
        enable_testing()
        add_executable(test_area test_area.c)
        target_link_libraries(test_area shapes)
        add_test(NAME area COMMAND test_area)
        install(TARGETS shapes units EXPORT ShapesTargets DESTINATION lib)
        install(TARGETS roots DESTINATION lib)
        install(DIRECTORY include/ DESTINATION include)
        install(EXPORT ShapesTargets NAMESPACE Shapes:: DESTINATION lib/cmake/Shapes)
        configure_file(config.in ShapesConfig.cmake @ONLY)
        install(FILES ${PROJECT_BINARY_DIR}/ShapesConfig.cmake DESTINATION lib/cmake/Shapes)
        configure_file(pc.in shapes.pc @ONLY)
        install(FILES ${PROJECT_BINARY_DIR}/shapes.pc DESTINATION lib/pkgconfig)
        # more
        """,
    "config.in": """
        include("${CMAKE_CURRENT_LIST_DIR}/ShapesTargets.cmake")
        """,
    "pc.in": """
        prefix=@CMAKE_INSTALL_PREFIX@
        Name: shapes
        Description: Areas
        Version: 1.2
        Cflags: -I${prefix}/include -DSHAPES_UNIT=double
        Libs: -L${prefix}/lib -lshapes
        """,
    "include/shapes/area.h": """
        #pragma once
        #include "shapes/detail/length.h"
        struct square { length side; };
        double side_of(double area);
        """,
    "include/shapes/detail/length.h": """
        #pragma once
        typedef SHAPES_UNIT length;
        """,
    "src/roots.c": "#include <math.h>\ndouble root(double x) { return cbrt(x); }\n",
    "src/area.c": """
        #include "shapes/area.h"
        double root(double);
        double side_of(double area) { return root(area); }
        """,
    "test_area.c": '#include "shapes/area.h"\nint main(void) { return side_of(1) != 1; }\n',
}


def packaged(directory, *edits, **more):
    """Write the library. Each edit is an old and a new text. `more` has further files by path."""
    files = {**FILES, **more}
    for old, new in edits:
        (name,) = (name for name, text in files.items() if old in text)
        files[name] = files[name].replace(old, new.replace("\n", "\n" + " " * 8))
    for name, text in files.items():
        write(directory / name, text)
    return directory


def checked(scratch, check, *edits, flags=(), matrix="", **more):
    """Run one check on the library, with these edits and these further lines in [project]."""
    packaged(scratch / "shapes", *edits, **more)
    file = write(scratch / "matrix.toml", f'[project]\nsource = "shapes"\n{matrix}')
    return run(scratch, file, "--check", check, *flags)


def results_of(done, check):
    return {case: test for (binary, case), test in done.tests.items() if binary == f"({check})"}


def verdicts_of(done, check):
    return {case: test["verdict"] for case, test in results_of(done, check).items()}
