"""`fastload verify`."""

from argparse import ArgumentParser, Namespace

from fastload._cli.files import for_each_file
from fastload._cli.terminal import BAD_DATA, FINE, Bar, counted, explain, say
from fastload._io.inputs import Input
from fastload._verify import verify_input

HELP = """\
Read each file to its end, and list every problem with its place.

It checks sizes, structure and whatever checksums the format has. In a format
without checksums, a changed value can't be noticed.

examples:
  fastload verify "train-*.tfrecord"
  fastload verify train.bin --format cifar100"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a path or a glob")


def run(arguments: Namespace) -> int:
    def work(source: Input) -> int:
        with Bar(str(source.path)) as bar:
            report = verify_input(source, arguments.format, bar.update)
        if report.ok:
            say(f"{source.path}: ok, {counted(report.records, 'record')}")
            return FINE
        for problem in report.problems:
            say(explain(problem))
        say(f"{source.path}: FAILED, {counted(report.records, 'good record')}")
        return BAD_DATA

    return for_each_file(arguments.files, work)
