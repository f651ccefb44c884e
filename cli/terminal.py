"""How both commands speak: messages, progress and failures, all on standard error."""

import contextlib
import sys
from collections.abc import Iterator

import click

from pprof_run.model.errors import PprofRunError
from pprof_run.model.text import printable


def say(text: str) -> None:
    program = click.get_current_context().command.name
    # A terminal that has gone away must not change the exit status.
    with contextlib.suppress(OSError):
        click.echo(f"{program}: {printable(text)}", err=True)


@contextlib.contextmanager
def progress(task: str) -> Iterator[None]:
    if sys.stderr is None or not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(printable(task))):
        yield


@contextlib.contextmanager
def exit_on_error() -> Iterator[None]:
    try:
        yield
    except PprofRunError as error:
        say(str(error))
        sys.exit(error.exit_code)
