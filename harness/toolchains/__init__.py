"""Finds, identifies and installs the compilers, SDKs and libraries that a cell needs."""

from typing import TYPE_CHECKING

from harness.lazy import lazy_exports

if TYPE_CHECKING:
    from harness.toolchains.backends import backend_toolchain
    from harness.toolchains.backends.base import BackendToolchain, DeviceRequest, SdkRequest
    from harness.toolchains.build_config import BuildConfig
    from harness.toolchains.build_tools import (
        MAKEFILES,
        NINJA,
        VISUAL_STUDIO,
        CMakeGenerator,
    )
    from harness.toolchains.compilers.base import Compiler, CompilerFamily
    from harness.toolchains.compilers.detect import host_compilers, host_machine
    from harness.toolchains.compilers.flag_syntax import cxx_standard_in, flag_is_in_effect
    from harness.toolchains.compilers.gcov import GcovRelease, gcov_release
    from harness.toolchains.compilers.registry import FAMILIES
    from harness.toolchains.cpu_features import why_isa_cannot_run
    from harness.toolchains.deps.ccache import ccache_variables, is_ccache_trusted
    from harness.toolchains.deps.cmake import cmake_conda_env
    from harness.toolchains.deps.declared import settings_for_prefix
    from harness.toolchains.deps.make import OLDEST_MAKE, makefiles_on_host
    from harness.toolchains.deps.python import PYTHON_PACKAGES, find_python_package
    from harness.toolchains.deps.step_tools import step_conda_env
    from harness.toolchains.deps.wine import find_wine, wine_settings
    from harness.toolchains.host import CellExcluded, CellRejected, CellUnavailable, PlanningHost
    from harness.toolchains.identity import CompilerIdentity, CompilerIdentityCache
    from harness.toolchains.install.conda import (
        CONDA_SUBDIR,
        CondaEnv,
        install_conda_env,
        installed_prefixes,
        newest_packages,
        offered_version,
        offered_versions,
    )
    from harness.toolchains.install.downloads import CachedDownload
    from harness.toolchains.install.lockfile import (
        LockFileEntry,
        lock_file_of,
        read_lock_file,
        save_lock_file,
    )
    from harness.toolchains.install.pins import (
        PinnedPackageSet,
        package_name,
        packages_installed_in,
    )
    from harness.toolchains.precedence import is_cross_build
    from harness.toolchains.provision import ToolchainInstaller
    from harness.toolchains.resolve.choose_compiler import choose_compiler
    from harness.toolchains.resolve.compile_options import supported_standards
    from harness.toolchains.resolve.resolver import plan_cells, resolve_cell
    from harness.toolchains.resolve.target_system import system_title
    from harness.toolchains.search_paths import program_dirs, program_in, versions_in
    from harness.toolchains.settings import BuildSettings, MissingDependencyHint, SourceDependency
    from harness.toolchains.tables import TABLES
    from harness.toolchains.unpinned import cached_unpinned_notes
else:
    __getattr__ = lazy_exports(__file__)
