"""Says what a call does with a string, for the functions whose meaning a standard fixes.

An optimiser knows many of them without a body, and the bodies of others handle bytes in ways that
say nothing about whether they look at them.
"""

import re

from harness.launcher.proof.unit import IntermediateCall

IGNORES = "ignores"
"""The call depends on no character of the string, though it may on its length."""
PASSES_ON = "passes on"
"""The call may give any argument, or its result, another's pointer or all of another's string."""
COPIES = "copies"
"""The call copies a whole string into memory of any type."""
SEARCHES = "searches"
"""The call looks for one constant character."""
READS = "reads"
"""The call may depend on any character."""

_C_NAME = re.compile(r"(?:__builtin_|__isoc\d+_|_)*(.*?)(_chk|_unlocked)?")
_C_READER = re.compile(r"(?:str|stp|w?mem|wcs|ato|nan).*|bcmp|bcopy|r?index|fwrite|vsn?printf")
_INTRINSIC = ("__builtin_", "llvm.")
_INTRINSIC_IGNORES = re.compile(
    r"llvm\.(?:lifetime|invariant|objectsize|is\.constant|assume|dbg|prefetch|va_|stack|eh\.)"
    r"|llvm\.(?:memset|expect|[su](?:add|sub|mul)\.with|[su]m(?:in|ax)|abs|ct[lt]z)"
    r"|__builtin_(?:(?:dynamic_)?object_size|constant_p|prefetch|va_|stack_|eh_|deferred_init)"
)
_INTRINSIC_PASSES_ON = re.compile(
    r"llvm\.(?:memcpy|memmove|launder|strip|threadlocal)|__builtin_(?:launder|assume_aligned)"
)

# These are mangled names, in libstdc++ with either ABI and in libc++.
_STD = r"_ZNK?[RO]?St(?:7__cxx11|\d__\w{1,4}?)?"
_STRING = rf"(?:{_STD}12basic_stringIc\w+?char_traitsIcE(?:SaIcE|ENS_9allocatorIcEE)E|_ZNK?Ss)"
_VIEW = rf"{_STD}17basic_string_viewIc"
_IGNORING = re.compile(
    rf"{_STD}(?:11char_traitsIcE6length|9to_string)"
    # GoogleTest keeps the place of a test or of a mock's expectation, for its library to print.
    r"|_ZN7testing8internal(?:12CodeLocationC\d"
    r"|26ParameterizedTestSuiteInfoI.*E25AddTestSuiteInstantiationE"
    r"|8MockSpecI.*E(?:18InternalExpectedAt|26InternalDefaultActionSetAt)E)"
)
_MEMBER = re.compile(rf"{_STRING}(?:(\d+)|C\d|D\d|[a-z][a-zA-Z])")
_MEMBER_READS = re.compile(r"find|compare|s_with|contains|copy$")
# A template may run the caller's code, unless it only picks an overload.
_TEMPLATE = re.compile(r"(?:B8\w{8}|B7\w{7}|B6\w{6})?I(?!S\w?_E|Li0EE)")
_MAY_CUT = re.compile(rf"{_STRING}(?!pL|ix|2at|9push_back|7reserve)|{_VIEW}")
_RANGE = re.compile(r"IPK?c|IN9__gnu_cxx17__normal_iterator|__wrap_iter")
_PATH_FROM_RANGE = re.compile(r"_ZNSt\w*?10filesystem\w*?4path\w+?E(?:RS\w+?_)?T_S\w*?_")
_CUTS_NOTHING = re.compile(
    rf"{_STRING}|{_VIEW}|_ZStpl|_ZSt12__str_concat|_ZNSt\d__\w+?pl[BI]|_ZNK?St\w*?10filesystem"
)


def effect_of(symbol: str, call: IntermediateCall, caller: str) -> str | None:
    """Return what the call does with a string, or None if only the callee's body can say."""
    if symbol.startswith("_Z"):
        return _effect_in_cxx(symbol, call, caller)
    named = _C_NAME.fullmatch(symbol)
    name, suffix = named.groups() if named else (symbol, None)
    if name in ("strlen", "strerror") or _INTRINSIC_IGNORES.match(symbol):
        return IGNORES
    if name in ("strcpy", "stpcpy", "strcat", "strdup"):
        return COPIES
    if name in ("strchr", "strrchr") and len(call.numbers) == 1 and call.numbers[0].isdigit():
        return SEARCHES
    if name in ("sprintf", "snprintf"):
        # With two things or more to print, compilers work out the length at most.
        printed = len(call.values) - 3 - (name == "snprintf") - 2 * (suffix == "_chk")
        return IGNORES if printed > 1 else READS
    if name == "memset" or _INTRINSIC_PASSES_ON.match(symbol):
        return PASSES_ON
    return READS if symbol.startswith(_INTRINSIC) or _C_READER.fullmatch(name) else None


def _effect_in_cxx(symbol: str, call: IntermediateCall, caller: str) -> str | None:
    if _IGNORING.match(symbol):
        return IGNORES
    # A few characters of a string would be in the object as a number, and could not be found.
    is_counted = call.numbers or _RANGE.search(symbol)
    if is_counted and _MAY_CUT.match(symbol) and not _CUTS_NOTHING.match(caller):
        return READS
    if _PATH_FROM_RANGE.match(symbol):
        return READS
    if not (member := _MEMBER.match(symbol)):
        return None
    end = member.end() + int(member[1] or 0)
    if _MEMBER_READS.search(symbol[member.end() : end]) or _TEMPLATE.match(symbol, end):
        return None
    return PASSES_ON
