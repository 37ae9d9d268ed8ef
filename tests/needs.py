"""Tests that only some systems can run, by the start of their ids. conftest.py marks them.

A test is not listed here if it skips by itself: through a mark of its own, the fixtures `gcc`,
`clang` and `installed`, or the helpers `script`, `project` and `Scripted`.
"""

from support import needs_linux, needs_posix

NEEDS = [
    (
        needs_linux("CUDA's toolkit beside clang or gcc"),
        "cmake/test_audit.py::test_a_cuda_cell_",
        "cmake/test_audit.py::test_a_cpu_cell_of_a_cuda",
        "cmake/test_dependencies.py::test_an_archive_is_chosen_by_the_sdk",
        "cmake/test_inference.py::test_the_cuda_standard",
        "compare/test_kernel_dumps.py",
        "compare/test_kernels.py",
        "end_to_end/test_nox.py::test_the_main_job",
        "kernels/test_cubins.py",
        "pipeline/test_steps.py::test_a_gpu_worker",
        "testing/test_device_sanitizers.py",
        "testing/test_gpu_sharing.py",
        "testing/test_rules.py::test_each_process_has_a_gpu",
        "testing/test_rules.py::test_the_cases_after_one_that_poisons",
        "testing/test_rules.py::test_a_case_that_meets_the_fault",
        "toolchains/test_cuda.py",
        "toolchains/test_cuda_devices.py",
        "toolchains/test_cuda_sanitizer.py",
        "toolchains/test_cuda_limits.py",
    ),
    (
        needs_linux("conda-forge's builds for Linux"),
        "cmake/test_dependencies.py::test_googletest_links_with_libcxx",
        "cmake/test_dependencies.py::test_torch_decides",
        "cmake/test_standards.py::test_googletest",
        "cmake/test_standards.py::test_cxx98_is_built",
        "cmake/test_inference.py::test_init_",
        "cmake/test_inference.py::test_a_project_that_needs_a_removed_policy",
        "cmake/test_sharing.py::test_a_compiler_killed",
        "cmake/test_sharing.py::test_one_that_is_always_killed",
        "end_to_end/test_command.py::test_each_cell_meets",
        "testing/test_gtest.py::test_a_sanitizer_cell",
        "end_to_end/test_doctor.py::test_on_a_bare_host",
        "toolchains/test_compilers.py::test_sanitizers_that",
        "toolchains/test_install.py",
        "toolchains/test_options.py::test_every_option",
        "toolchains/test_options.py::test_a_project_that_drops",
    ),
    (
        needs_linux("ROCm or icx"),
        "toolchains/test_hip.py",
        "toolchains/test_sycl.py",
        "toolchains/test_windows_targets.py",
    ),
    (
        needs_linux("CMAKE_SYSTEM_NAME to be Linux"),
        "cmake/test_dependencies.py::test_googletest_is_found_under_a_toolchain_file",
        "testing/test_ctest.py::test_a_binary_behind_an_emulator",
    ),
    (
        needs_linux("flock, timeout or /proc"),
        "cmake/test_sharing.py::test_a_cell_is_tested_while",
        "testing/test_ctest.py::test_constraints_keep_apart",
        "testing/test_ctest.py::test_a_fixtures_server",
    ),
    (
        needs_linux("LeakSanitizer"),
        "testing/test_verdicts.py::test_a_sanitizer_report_belongs_to_its_case[address-leak",
    ),
    (
        needs_linux("a daemon with no environment to be found"),
        "testing/test_verdicts.py::test_no_process_outlives",
    ),
    (
        needs_linux("file names that are not UTF-8"),
        "cmake/test_source_copy.py::test_work_directories_reports",
    ),
    (
        needs_posix("gcc's flags and diagnostics"),
        "cmake/test_audit.py",
        "cmake/test_build.py::test_after_a_failed_build",
        "cmake/test_inference.py::test_every_inference",
        "cmake/test_source_copy.py::test_failures_name",
    ),
    (
        needs_posix("the layout of its paths"),
        "cmake/test_sharing.py::test_a_librarys_header",
        "end_to_end/test_wheel.py",
        "matrix/test_errors.py::test_two_compilers_may_not",
    ),
    (
        needs_posix("a Python module that is built for Debug"),
        "cmake/test_dependencies.py::test_a_pybind11_module",
    ),
    (
        needs_posix("symbolic links"),
        "cmake/test_source_copy.py::test_a_link_that_is_turned",
        "cmake/test_source_copy.py::test_a_tracked_file_is_never",
    ),
    (
        needs_posix("shared libraries that are found by rpath"),
        "cmake/test_dependencies.py::test_a_pinned_commit",
        "cmake/test_dependencies.py::test_a_conda_package",
    ),
    (
        needs_posix("sh, env or unistd.h"),
        "testing/test_ctest.py::test_registered_tests",
        "testing/test_gtest.py::test_every_case",
        "testing/test_gtest.py::test_rules_set",
        "testing/test_gtest.py::test_a_binary_that_runs_whole",
    ),
]
