"""Tar and RecordIO files, made without fastload."""

import io
import struct
import tarfile

MAGIC = struct.pack("<I", 0xCED7230A)


def tar(members, format=tarfile.GNU_FORMAT):
    """`members` are (name, body) pairs. A dict in place of a body sets the header's attributes."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=format) as archive:
        for name, body in members:
            info = tarfile.TarInfo(name)
            if isinstance(body, dict):
                for attribute, value in body.items():
                    setattr(info, attribute, value)
                archive.addfile(info)
            else:
                info.size = len(body)
                archive.addfile(info, io.BytesIO(body))
    return file.getvalue()


def tight(content):
    """A tar that ends with its end marker."""
    size = len(content.rstrip(b"\0"))
    return content[: size + -size % 512 + 1024]


def signed(header):
    """A tar header with its checksum put right."""
    total = sum(header[:148]) + 8 * 32 + sum(header[156:512])
    return header[:148] + b"%06o\0 " % total + header[156:]


def framed(payload):
    """As dmlc's writer, which splits a payload wherever the magic is aligned in it."""
    cuts = [at for at in range(0, len(payload), 4) if payload[at : at + 4] == MAGIC]
    parts = [payload[a + 4 : b] for a, b in zip([-4, *cuts], [*cuts, None], strict=True)]
    flags = [1, *[2] * (len(cuts) - 1), 3] if cuts else [0]
    return b"".join(
        MAGIC + struct.pack("<I", flag << 29 | len(part)) + part + bytes(-len(part) % 4)
        for flag, part in zip(flags, parts, strict=True)
    )


def image_record(image, label, id):
    if isinstance(label, list):
        return framed(struct.pack(f"<IfQQ{len(label)}f", len(label), 0, id, 0, *label) + image)
    return framed(struct.pack("<IfQQ", 0, label, id, 0) + image)


def insightface(images, order):
    """`order` arranges the images (i), record 0 (0) and the identities (p)."""
    end = len(images) + 1
    pieces = {
        "i": b"".join(image_record(each, k % 2, k + 1) for k, each in enumerate(images)),
        "0": image_record(b"", [end, end + 2], 0),
        "p": image_record(b"", [1, 2], end) + image_record(b"", [2, end], end + 1),
    }
    return b"".join(pieces[letter] for letter in order)
