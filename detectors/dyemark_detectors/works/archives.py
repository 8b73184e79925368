"""EPUB and DOCX files, which are zip archives."""

import posixpath
from pathlib import Path
from urllib.parse import unquote
from zipfile import ZipFile

from lxml import etree

from dyemark.errors import InputError

MAX_BYTES = 256 << 20
"""Of a file, and of an archive unpacked. zipfile never unpacks more than a member declares."""
MAX_MEMBERS = 20_000

_XML = etree.XMLParser(resolve_entities=False)


def open_archive(path: Path) -> ZipFile:
    with path.open("rb") as file:
        if file.read(4) == b"\xd0\xcf\x11\xe0":
            raise InputError(f"{path}: encrypted, or in Word's old format; save it as .docx with no password")
    archive = ZipFile(path)
    members = archive.infolist()
    if len(members) > MAX_MEMBERS or sum(member.file_size for member in members) > MAX_BYTES:
        archive.close()
        raise InputError(
            f"{path}: unpacks past the limit of {MAX_BYTES >> 20} MB or {MAX_MEMBERS:,} files; split it"
        )
    return archive


def spine(path: Path, epub: ZipFile) -> list[str]:
    """An EPUB's documents in reading order, without its navigation."""

    def read(name: str) -> etree._Element:
        return etree.fromstring(epub.read(name), _XML)

    where = read("META-INF/container.xml").find(".//{*}rootfile").attrib["full-path"]
    package = read(where)
    places = {
        item.get("id"): posixpath.normpath(
            posixpath.join(posixpath.dirname(where), unquote(item.get("href")))
        )
        for item in package.iterfind(".//{*}manifest/{*}item")
        if "nav" not in item.get("properties", "").split()
    }
    listed = (entry.get("idref") for entry in package.iterfind(".//{*}spine/{*}itemref"))
    names = list(dict.fromkeys(places[name] for name in listed if name in places))
    if "META-INF/encryption.xml" in epub.namelist():  # It may list only fonts.
        locked = read("META-INF/encryption.xml").iterfind(".//{*}CipherReference")
        if {unquote(one.get("URI", "")) for one in locked} & {*names}:
            raise InputError(f"{path}: a protected EPUB; give the publisher's copy without DRM")
    return names
