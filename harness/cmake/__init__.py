"""Everything that reads a CMake project, or that configures, audits or builds one cell of it."""

from typing import TYPE_CHECKING

from harness.lazy import lazy_exports

if TYPE_CHECKING:
    from harness.cmake.analysis.gpu_options import (
        always_uses_backend,
        backend_switch,
        compiles_for_by_default,
        needs_a_gpu_backend,
    )
    from harness.cmake.analysis.inference import infer_for_project
    from harness.cmake.analysis.parser import parse_cmake_commands, referenced_variables
    from harness.cmake.analysis.presets import read_preset
    from harness.cmake.analysis.requirements import with_project_requirements
    from harness.cmake.analysis.scan import CMakeProjectScan, scan_cmake_project
    from harness.cmake.analysis.test_options import switches_hiding_tests
    from harness.cmake.analysis.test_presets import read_test_preset
    from harness.cmake.analysis.test_projects import needs_installed_parent, separate_test_projects
    from harness.cmake.analysis.variables import default_of_variable
    from harness.cmake.auditing.audit import audit_nested_builds, audit_project
    from harness.cmake.auditing.cuda_headers import audit_cuda_headers, other_cuda_release
    from harness.cmake.auditing.deviations import AuditDeviation
    from harness.cmake.auditing.standard import LEAVE_STD_OUT
    from harness.cmake.cell_dir import (
        CELL_LOCK,
        CMAKE_SCRIPTS,
        SHELL_VARIABLE,
        STAMP,
        CellDirectory,
        build_tool_path,
        cmake_root_dir,
        lock_cell_dir,
    )
    from harness.cmake.configure.incremental import CellConfigurator
    from harness.cmake.configure.injected_scripts import (
        fetch_variables,
        keeps_assertions,
        nested_assertion_settings,
        shared_fetch_settings,
    )
    from harness.cmake.configure.install_prefix import (
        builds_install_target,
        configured_install_prefix,
        install_prefix_settings,
        tests_use_install_prefix,
    )
    from harness.cmake.configure.invoke import cmake_command, with_generator_defines
    from harness.cmake.configure.older_cmake import defines_for_cmake
    from harness.cmake.diagnostics.collect import located_in
    from harness.cmake.diagnostics.first_error import (
        NINJA_FAILED_LINE,
        NINJA_STATUS_LINE,
        ConfigureErrorParser,
    )
    from harness.cmake.diagnostics.parse import DiagnosticParser
    from harness.cmake.introspect.declared_tests import ctest_roots
    from harness.cmake.introspect.excluded_tests import (
        CTestScriptIndex,
        ctest_scripts_text,
        looks_like_test_program,
        tests_left_out_of_all,
    )
    from harness.cmake.introspect.fileapi import CMakeCodeModel, CMakeTarget
    from harness.cmake.introspect.install_rules import (
        INSTALL_SCRIPT,
        InstalledFile,
        installed_files,
    )
    from harness.cmake.introspect.model_from_graph import model_from_graph
    from harness.cmake.introspect.ninja_graph import (
        OBJECT_SUFFIXES,
        NinjaStep,
        files_made_from,
        needed_by_goals,
        ninja_inputs,
        ninja_steps,
    )
    from harness.cmake.introspect.test_scripts import script_named_by
    from harness.cmake.introspect.usage_probes import (
        FIRST_WITH_PROBES,
        CompileTemplate,
        ProbedLibrary,
        probe_commands,
        probed_libraries,
    )
    from harness.cmake.introspect.vendored import OwnSourceFilter
    from harness.cmake.introspect.visual_studio import PROJECT_SUFFIX
    from harness.cmake.make.commands import obstacle_in_commands
    from harness.cmake.make.obstacles import (
        NinjaObstacle,
        obstacle_in_graph,
        obstacle_to_configuring,
    )
    from harness.cmake.msbuild.run import visual_studio_targets
    from harness.cmake.native_build import BuildObserver, BuildResources, BuildResult
    from harness.cmake.ninja.dependencies import (
        DependencyBuildError,
        build_dependencies,
        dependencies_to_build,
        dependency_defines,
    )
    from harness.cmake.ninja.incremental import CellBuilder
    from harness.cmake.ninja.launchers import launcher_settings
    from harness.cmake.ninja.records import headers_by_object
    from harness.cmake.reuse.checkpoint import (
        AFTER_STEPS,
        BUILT,
        BuildTreeCheckpoint,
        CheckpointStore,
    )
    from harness.cmake.reuse.environment import remember_environment, variables_changed_since
    from harness.cmake.reuse.outside_files import first_changed_path, is_outside
    from harness.cmake.reuse.products import files_made, is_scaffolding
    from harness.cmake.workspace.cell_links import CellLinks
    from harness.cmake.workspace.cell_paths import (
        SOURCE_COPY_DIR,
        cell_home,
        link_readable_name,
        source_copy_in,
    )
    from harness.cmake.workspace.file_sharing import SourceFileSharing, hold_shared_files
    from harness.cmake.workspace.git_copy import GitRepository, checkout_top
    from harness.cmake.workspace.git_ignored import git_ignored_under
    from harness.cmake.workspace.hidden_dirs import hidden
    from harness.cmake.workspace.path_mapping import SourcePathMapper
    from harness.cmake.workspace.permissions import is_world_readable, make_private
    from harness.cmake.workspace.safe_paths import work_dir
    from harness.cmake.workspace.shared_sources import SharedSources
    from harness.cmake.workspace.snapshot import FileStatus, SourceSnapshot
    from harness.cmake.workspace.source_copy import (
        SourceCopy,
        list_tree,
    )
    from harness.cmake.workspace.sources import ProjectSources, read_sources
else:
    __getattr__ = lazy_exports(__file__)
