"""Says which functions of a translation unit the compiler may run on the characters of a string."""

import re
from functools import cached_property

_DECLARATION = re.compile(
    rb"const(?:expr|eval)\b"
    rb"(?:[^;{}()=]*?\b(?:__attribute__|__declspec|explicit|decltype)\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*"
    rb"[^;{}()=]*?(\w+)\s*\((?!\s*\))"
)
# This is the rest of a function that only puts its arguments in a record.
_ONLY_STORES = re.compile(
    rb"[^{};]*?\)\s*(?:noexcept\s*)?(?::(?:\s*\w+\s*[({]\s*\w*\s*[)}]\s*,?)+\s*\{"
    rb"|\{\s*return\s*\{\s*\.[\w\s.,=]*\};)\s*\}"
)
_TAKES_TEXT = re.compile(rb"[^;{]*?(?:[cC]har|[sS]tr|location|auto|\*|\[|\b[A-Z]\w{0,2}\b|&&)")
_NOT_A_FUNCTION = re.compile(
    rb"(?:const(?:expr|eval)|struct|class|using|typedef|typename|auto)\b[^;{}()=]*\Z"
)
_NEARBY = 200


class ConstantFunctions:
    """The `constexpr` functions and constructors of a translation unit that may read a string.

    Those of the standard library only copy, measure and search, and so do not count.
    """

    def __init__(self, code: bytes, standard_library: bytes) -> None:
        self._code, self._standard_library = code, standard_library
        self._plain: dict[bytes, bool] = {}
        self._converting: dict[bytes, bool] = {}

    @cached_property
    def names(self) -> set[bytes]:
        """Return the names of those functions, which for a constructor is that of its class."""
        return {
            found[1]
            for found in _DECLARATION.finditer(self._code)
            if _TAKES_TEXT.match(self._code, found.end(), found.end() + _NEARBY)
            and not _ONLY_STORES.match(self._code, found.end())
        } - {b"constexpr", b"source_location"}

    def convert_for(self, name: bytes) -> bool:
        """Say whether the named function has a parameter whose constructor is one of them."""
        if name not in self._converting:
            declared = rb"%s(?<=[\s*&:]%s)\s*\(([\w\s:<>,*&]*)[=)]" % (name, name)
            types = (
                word
                for parameters in {*re.findall(declared, self._code)}
                for word in re.findall(
                    rb"(\w+)(?:\s*<[^<>]*>)?(?:\s+const)?[\s&]+(?=\w)", parameters
                )
            )
            self._converting[name] = any(map(self._converts_text, self.names.intersection(types)))
        return self._converting[name]

    def is_plain(self, name: bytes) -> bool:
        """Say whether the name is that of a plain function, whose result is no constant."""
        if name not in self._plain:
            is_other = name.endswith(b"_cast") or any(
                _NOT_A_FUNCTION.search(code, max(0, found.start() - _NEARBY), found.start())
                for code in (self._code, self._standard_library)
                for found in re.finditer(rb"%s(?<!\w%s)\b" % (name, name), code)
            )
            self._plain[name] = not is_other
        return self._plain[name]

    def _converts_text(self, name: bytes) -> bool:
        """Say whether a class that is no mere view of a string can be made from one."""
        text = rb"(?:[cC]har\w*\s*(?:const\s*)?[*(]|string_view)"
        made = rb"const(?:expr|eval)\s+%s\s*\([^(),]*%s[^,;{]*\)" % (name, text)
        return not name.endswith(b"string_view") and bool(re.search(made, self._code))
