"""Telling a picture's file format from its first bytes."""

import re

# By Pillow's name for each format.
SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WEBP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM....\0{4}",
    "TIFF": rb"II\*\0|MM\0\*",
    "PPM": rb"P[1-6]\s+(?:#|\d+\s+\d)",
    "AVIF": rb"....ftypavi[fs]",
    "JPEG2000": rb"\0\0\0\x0cjP  ",
    "HEIF": rb"....ftyp(?:hei[cx]|mif1)",
    "JXL": rb"\0\0\0\x0cJXL ",
}
# Pillow decodes these only with a plugin.
NEED_PLUGIN = ("HEIF", "JXL")
# So many bytes are enough to tell.
SIGNATURE_SIZE = 32
_ANY = re.compile(b"|".join(b"(%s)" % each for each in SIGNATURES.values()), re.DOTALL)


def picture_format(data: bytes) -> str | None:
    match = _ANY.match(data)
    return [*SIGNATURES][match.lastindex - 1] if match and match.lastindex else None
