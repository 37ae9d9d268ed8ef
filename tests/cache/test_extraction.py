import io
import random
import stat
import tarfile
import zipfile
from threading import Event

import pytest

from harness.cache import extraction
from harness.cache.extraction import ArchiveTooLarge, BadArchive
from support import contents, needs_posix, write

pytestmark = [needs_posix("symbolic links"), pytest.mark.filterwarnings("ignore:Duplicate name")]


def tar(path, *members, mode="w"):
    """Each is `name`, `name/`, `name -> target` or the hard link `name = first`."""
    with tarfile.open(path, mode) as archive:
        for text in members:
            name, *rest = text.split()
            member = tarfile.TarInfo(name)
            member.mode = 0o4777
            if rest:
                member.type = tarfile.SYMTYPE if rest[0] == "->" else tarfile.LNKTYPE
                member.linkname = rest[1]
            elif name.endswith("/"):
                member.type = tarfile.DIRTYPE
            else:
                member.size = 3
            archive.addfile(member, io.BytesIO(b"new"))
    return path


def zip_file(path, *members):
    with zipfile.ZipFile(path, "w") as archive:
        for text in members:
            name, *rest = text.split()
            member = zipfile.ZipInfo(name)
            member.external_attr = (stat.S_IFLNK if rest else 0o4777) << 16
            archive.writestr(member, rest[1] if rest else "new", zipfile.ZIP_DEFLATED)
    return path


KINDS = {
    "zip": zip_file,
    "tar": tar,
    **{c: lambda *given, c=c: tar(*given, mode=f"w:{c}") for c in ("gz", "bz2", "xz")},
}
SOUND = ("./lib/", "lib/a.so.1", "lib/a.so -> a.so.1", "bin/a -> ../lib/../lib/a.so", "lib/a.so.1")


def beyond_realpath():
    """Links whose real path is so long that `realpath` stops following them."""
    long, real, short = "d" * 247, "", ""
    for step in "abcdefghijklmnop":
        yield from (f"{real}{long}/", f"{real}{step} -> {long}")
        real, short = f"{short}{step}/", f"{short}{step}/"
    yield f"{short}{'l' * 254} -> {'../' * 16}"
    yield f"way -> {short}{'l' * 254}/.."
    yield "way/outside/file"


@pytest.mark.parametrize("kind", KINDS)
def test_files_and_links_arrive_without_special_bits(tmp_path, kind):
    extraction.unpack(KINDS[kind](tmp_path / "archive", *SOUND), tmp_path / "in", Event())
    assert (tmp_path / "in/bin/a").read_text() == "new"
    assert stat.S_IMODE((tmp_path / "in/lib/a.so.1").stat().st_mode) == 0o755


@pytest.mark.parametrize("make", [tar, zip_file])
@pytest.mark.parametrize(
    "members",
    [
        ["../outside/file"],
        ["{outside}/file"],
        ["a -> {outside}", "a/file"],
        ["a -> ../outside/file", "a"],
        ["b -> .", "b/a -> ..", "a/outside/file"],
        ["a -> b/..", "b -> .", "a/outside/file"],
        ["a", "a/b"],
        ["a/", "a"],
        ["n" * 300],
        [*beyond_realpath()],
    ],
)
def test_no_member_gets_out(tmp_path, make, members):
    before = contents(outside := write(tmp_path / "outside/file", "old").parent)
    archive = make(tmp_path / "archive", *(each.format(outside=outside) for each in members))
    with pytest.raises(BadArchive):
        extraction.unpack(archive, tmp_path / "in", Event())
    assert contents(outside) == before


@pytest.mark.parametrize("first", ["../outside", "{outside}", "absent", "link"])
def test_a_hard_link_is_to_a_file_of_the_archive(tmp_path, first):
    outside = write(tmp_path / "outside", "old")
    members = ["d/f", "link -> d/f", f"a = {first.format(outside=outside)}", "a"]
    with pytest.raises(BadArchive):
        extraction.unpack(tar(tmp_path / "archive", *members), tmp_path / "in", Event())
    assert (outside.read_text(), outside.stat().st_nlink) == ("old", 1)


@pytest.mark.parametrize("kind", KINDS)
def test_damage_anywhere_is_a_bad_archive_or_harmless(tmp_path, kind):
    sound, chance, refused = (
        KINDS[kind](tmp_path / "sound", *SOUND).read_bytes(),
        random.Random(1),
        0,
    )
    for number in range(40):
        damaged = bytearray(sound)
        damaged[chance.randrange(min(len(sound), 3000))] ^= chance.randrange(1, 256)
        (tmp_path / "archive").write_bytes(damaged[: None if number % 4 else number * 3])
        try:
            extraction.unpack(tmp_path / "archive", tmp_path / str(number), Event())
        except BadArchive:
            refused += 1
    assert refused >= 10


@pytest.mark.parametrize("make", [tar, zip_file])
@pytest.mark.parametrize(("limit", "said"), [("MOST_MEMBERS", "members"), ("MOST_BYTES", "GB")])
def test_members_and_their_sizes_add_up(tmp_path, monkeypatch, make, limit, said):
    monkeypatch.setattr(extraction, limit, 10)
    with pytest.raises(ArchiveTooLarge, match=said):
        extraction.unpack(make(tmp_path / "archive", *"abcdefghijk"), tmp_path / "in", Event())
