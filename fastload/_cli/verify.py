"""`fastload verify`."""

from argparse import ArgumentParser, Namespace
from typing import Any

from fastload import files
from fastload._cli.sources import for_each_file, name_of
from fastload._cli.terminal import BAD_DATA, FINE, counted, explain, say
from fastload._values.progress import Bar

HELP = """\
Read each file to its end, and list every problem with its place.

It checks sizes, structure and whatever checksums the format has. In a format
without checksums, a changed value can't be noticed. --images also decodes every
JPEG, PNG and WebP, and lists the bad ones; it needs pillow.

examples:
  fastload verify "train-*.tfrecord"
  fastload verify train.bin --format cifar100
  fastload verify "train-*.tar" --images"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a path, a folder or a glob")
    parser.add_argument("--images", action="store_true", help="also decode every image")


def run(arguments: Namespace) -> int:
    def work(file: Any) -> int:
        with Bar(name_of(file)) as bar:
            report = files.check(
                file, format=arguments.format, progress=bar.update, images=arguments.images
            )
        if report.ok:
            say(f"{name_of(file)}: ok, {counted(report.records, 'record')}")
            return FINE
        for problem in report.problems:
            say(explain(problem))
        say(f"{name_of(file)}: FAILED, {counted(report.records, 'good record')}")
        return BAD_DATA

    return for_each_file(arguments.files, work, arguments.format)
