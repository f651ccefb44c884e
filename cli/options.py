"""The value of `--steps`."""

import re

import click


class StepRange(click.ParamType):  # type: ignore[type-arg]
    name = "range"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> slice:
        if not (ends := re.fullmatch(r"(\d{0,18}):(\d{0,18})", str(value), re.ASCII)):
            self.fail(f"{value!r} is not a range. Steps 2, 3 and 4 are 2:5.", param, ctx)
        first, stop = (int(end) if end else None for end in ends.groups())
        if stop is not None and stop <= (first or 0):
            self.fail(
                f"{value} holds no step. Step {first or 0} alone is {first or 0}:{(first or 0) + 1}.",
                param,
                ctx,
            )
        return slice(first, stop)
