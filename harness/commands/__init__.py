"""The work behind `init`, `doctor`, `lock` and `clean`, their progress, and the default backend."""

from typing import TYPE_CHECKING

from harness.lazy import lazy_exports

if TYPE_CHECKING:
    from harness.commands.backend_choice import default_backend
    from harness.commands.clean import build_trees, downloads_and_caches, remove_cache_entries
    from harness.commands.doctor import examine_host
    from harness.commands.doctor_output import print_doctor_report
    from harness.commands.init import write_starter_files
    from harness.commands.lock import write_lock_file
    from harness.commands.progress import print_masked, showing_progress
else:
    __getattr__ = lazy_exports(__file__)
